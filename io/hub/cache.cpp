#include "io/hub/cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "io/base/file.h"

namespace worldgen::io::hub {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> path_in(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return with_home(value);
}

// The hub's rule for each half of a name.
bool is_word(std::string_view text) {
  constexpr size_t kLongest = 96;
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
  };
  return !text.empty() && text.size() <= kLongest && is_plain(text.front()) &&
         is_plain(text.back()) && text.find("--") == std::string_view::npos &&
         text.find("..") == std::string_view::npos &&
         std::ranges::all_of(text, [&](char c) { return is_plain(c) || c == '-' || c == '.'; });
}

}  // namespace

fs::path cache_folder() {
  for (const char* variable : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const auto folder = path_in(variable)) return *folder;
  }
  const fs::path caches = path_in("XDG_CACHE_HOME").value_or(with_home("~/.cache"));
  return path_in("HF_HOME").value_or(caches / "huggingface") / "hub";
}

bool is_repository_name(std::string_view text) {
  const size_t slash = text.find('/');
  return slash != std::string_view::npos && is_word(text.substr(0, slash)) &&
         is_word(text.substr(slash + 1));
}

std::vector<fs::path> snapshots(const std::string& repository) {
  if (!is_repository_name(repository)) return {};
  const fs::path folder =
      cache_folder() /
      ("models--" + std::string(repository).replace(repository.find('/'), 1, "--"));
  std::string main;
  std::ifstream(folder / "refs/main") >> main;
  std::vector<fs::path> found;
  for (const std::string& revision : {pinned_revision(repository).value_or(""), main}) {
    std::error_code ignored;
    const fs::path snapshot = folder / "snapshots" / revision;
    if (is_word(revision) && fs::is_directory(snapshot, ignored)) found.push_back(snapshot);
  }
  return found;
}

// The client links a file into its snapshot only once it is complete.
std::optional<fs::path> find_in(const fs::path& snapshot, const File& file) {
  for (const std::string& name : {file.path, file.other_name}) {
    std::error_code ignored;
    if (!name.empty() && fs::exists(snapshot / name, ignored)) return snapshot / name;
  }
  return std::nullopt;
}

std::optional<fs::path> find_cached(const File& file) {
  for (const fs::path& snapshot : snapshots(file.repository)) {
    if (auto path = find_in(snapshot, file)) return path;
  }
  return std::nullopt;
}

std::string pull_advice(std::string_view name) {
  return fmt::format("fetch it with `worldgen pull {}`", name);
}

}  // namespace worldgen::io::hub
