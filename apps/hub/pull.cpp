#include "apps/hub/pull.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "apps/hub/client.h"
#include "apps/terminal/json.h"
#include "core/base/error.h"
#include "io/base/text.h"
#include "io/hub/cache.h"
#include "io/models/family.h"

namespace worldgen::apps {
namespace {

namespace fs = std::filesystem;
namespace hub = io::hub;

// Neither an option nor a pattern to the client, nor a way out of the snapshot.
bool is_plain_path(const std::string& text) {
  const fs::path path(text);
  return path.has_filename() && path.is_relative() && !text.starts_with('-') &&
         text.find_first_of(std::string_view("*?[\0", 4)) == std::string::npos &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

class Puller {
 public:
  explicit Puller(const ConsoleOptions& console) : console_(console) {}

  const std::set<std::string>& fetched() const { return fetched_; }

  // One call of the client for each repository, so that its files are of one revision.
  void fetch(std::vector<hub::File> files) {
    while (!files.empty()) {
      const std::string repository = files.front().repository;
      const auto is_its = [&](const hub::File& file) { return file.repository == repository; };
      std::vector<hub::File> its;
      std::ranges::copy_if(files, std::back_inserter(its), is_its);
      std::erase_if(files, is_its);
      if (const std::vector<std::string> absent = try_to_fetch(its); !absent.empty()) {
        throw std::runtime_error(fmt::format("{} has no {}; its files may have been renamed",
                                             repository, fmt::join(absent, ", ")));
      }
    }
  }

  // A repository that is not listed is taken to be laid out as Waypoint's is, or as `worldgen
  // convert` writes it. Its config then tells what else it needs.
  void fetch_unlisted(const std::string& repository) {
    const std::vector<hub::File> usual = {{repository, "config.yaml"},
                                          {repository, "config.json"},
                                          {repository, "model.safetensors"},
                                          {repository, "vae/diffusion_pytorch_model.safetensors"}};
    const std::vector<std::string> absent = try_to_fetch(usual);
    if (absent.size() == usual.size()) {
      throw InputError(fmt::format("{} has none of {}; name its files with --file", repository,
                                   fmt::join(absent, ", ")));
    }
    const fs::path snapshot = hub::snapshots(repository).front();
    const fs::path path = hub::find_in(snapshot, usual.front()).value_or(snapshot);
    if (path == snapshot && !io::is_model_folder(path)) {
      return warn(fmt::format("{} has no config.yaml, so --config cannot run it", repository));
    }
    const io::Config config = io::read_config(path);
    std::vector<hub::File> more = config.model->borrowed_files(config);
    if (config.checkpoint && is_plain_path(config.checkpoint->string()))
      more.push_back({repository, config.checkpoint->lexically_normal().string()});
    std::erase_if(more, [&](const hub::File& file) { return std::ranges::count(usual, file) > 0; });
    fetch(more);
  }

 private:
  // Of one repository. Returns those that it lacks.
  std::vector<std::string> try_to_fetch(const std::vector<hub::File>& files) {
    const std::string& repository = files.front().repository;
    const std::optional<std::string> pinned = hub::pinned_revision(repository);
    const auto find = [&](const hub::File& file) -> std::optional<fs::path> {
      const std::vector<fs::path> snapshots = hub::snapshots(repository);
      if (snapshots.empty() || (pinned && snapshots.front().filename() != *pinned))
        return std::nullopt;
      return hub::find_in(snapshots.front(), file);
    };
    // A pinned revision never changes, but the main branch may have moved on.
    if (!pinned ||
        !std::ranges::all_of(files, [&](const auto& f) { return find(f).has_value(); })) {
      std::vector<std::string> paths;
      for (const hub::File& file : files) {
        paths.push_back(file.path);
        if (!file.other_name.empty()) paths.push_back(file.other_name);
      }
      note(console_, fmt::format("fetching from {}: {}", repository, fmt::join(paths, ", ")));
      download(repository, paths, console_.quiet);
    }
    std::vector<std::string> absent;
    for (const hub::File& file : files) {
      if (const std::optional<fs::path> path = find(file)) {
        fetched_.insert(path->string());
      } else {
        absent.push_back(file.path);
      }
    }
    return absent;
  }

  ConsoleOptions console_;
  std::set<std::string> fetched_;
};

[[noreturn]] void refuse_name(const std::string& name) {
  std::vector<std::string_view> names;
  for (const hub::ListedModel& model : hub::listed_models()) names.emplace_back(model.name);
  const std::optional<std::string_view> nearest = io::nearest_word(name, names);
  throw InputError(
      fmt::format("{} is neither a listed model nor OWNER/REPO; {}", io::quote(name),
                  nearest ? fmt::format("did you mean {}?", *nearest) : "see `worldgen models`"));
}

// Those that --file names, or else those that the listed models need from the repository.
std::vector<hub::File> known_files(const PullOptions& options) {
  std::vector<hub::File> files;
  for (const std::string& path : options.files) {
    if (!is_plain_path(path)) {
      throw InputError("--file: expected a file's path within the repository, found " +
                       io::quote(path));
    }
    files.push_back({options.name, fs::path(path).lexically_normal().string()});
  }
  if (!files.empty()) return files;
  files = hub::listed_files();
  std::erase_if(files, [&](const hub::File& file) { return file.repository != options.name; });
  return files;
}

}  // namespace

void run_pull(const PullOptions& options) {
  const hub::ListedModel* model = hub::find_listed(options.name);
  const bool is_repository = hub::is_repository_name(options.name);
  if (model == nullptr && !is_repository) refuse_name(options.name);
  if (!is_repository && !options.files.empty())
    throw InputError("--file goes with OWNER/REPO, and not with a model's name");

  Puller puller(options.console);
  std::string ready = fmt::format("the files are in {}", hub::cache_folder().string());
  if (model != nullptr && options.files.empty()) {
    puller.fetch(model->files);
    ready = fmt::format("{0} {1}; run it with --config {0}", model->name,
                        model->files.empty() ? "comes with worldgen" : "is here");
  } else if (const std::vector<hub::File> files = known_files(options); !files.empty()) {
    puller.fetch(files);
  } else {
    puller.fetch_unlisted(options.name);
  }
  note(options.console, ready);
  if (options.console.json)
    print_result(json_line({{"name", options.name}, {"files", puller.fetched()}}));
}

}  // namespace worldgen::apps
