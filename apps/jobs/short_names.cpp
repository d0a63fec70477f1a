#include "apps/jobs/short_names.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <set>

namespace worldgen::apps {
namespace {

namespace fs = std::filesystem;
using Parts = std::deque<std::string>;

Parts parts_of(const fs::path& path, bool with_extension) {
  Parts parts;
  for (const fs::path& part : path.lexically_normal().relative_path()) {
    if (!part.empty() && part != "..") parts.push_back(part);
  }
  // The end of Waypoint-1.5 is no extension.
  const std::string extension = path.extension();
  const bool has_extension = extension.size() > 1 && extension[1] > '9' && !parts.empty();
  if (has_extension && !with_extension) parts.back() = fs::path(parts.back()).stem();
  return parts;
}

void drop_shared_ends(std::vector<Parts>& all) {
  const auto share = [&all](auto end_of) {
    return std::ranges::all_of(all, [&](const Parts& parts) {
      return parts.size() > 1 && end_of(parts) == end_of(all.front());
    });
  };
  while (share([](const Parts& parts) { return parts.front(); })) {
    for (Parts& parts : all) parts.pop_front();
  }
  while (share([](const Parts& parts) { return parts.back(); })) {
    for (Parts& parts : all) parts.pop_back();
  }
}

}  // namespace

std::vector<std::string> short_names(std::span<const fs::path> paths) {
  if (paths.empty()) return {};
  const size_t different = std::set(paths.begin(), paths.end()).size();
  for (const bool with_extension : {false, true}) {
    std::vector<Parts> all;
    for (const fs::path& path : paths) {
      Parts& parts = all.emplace_back(parts_of(path, with_extension));
      if (!with_extension && parts.size() > 1 &&
          (parts.back() == "config" || parts.back() == "model"))
        parts.pop_back();  // a run is known by its folder
    }
    drop_shared_ends(all);
    // The last parts, as few as tell them apart.
    const size_t longest = std::ranges::max(all, {}, &Parts::size).size();
    for (size_t kept = 1; kept <= longest; kept *= 2) {
      std::vector<std::string> names;
      names.reserve(all.size());
      for (const Parts& parts : all) {
        const auto count = static_cast<ptrdiff_t>(std::min(kept, parts.size()));
        names.push_back(fmt::to_string(fmt::join(parts.end() - count, parts.end(), "/")));
      }
      if (std::set(names.begin(), names.end()).size() == different) return names;
    }
  }
  return {paths.begin(), paths.end()};
}

}  // namespace worldgen::apps
