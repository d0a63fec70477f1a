#include "apps/runtime/bundled.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "apps/runtime/build_info.h"
#include "core/base/binary_folder.h"
#include "io/base/file.h"
#include "io/hub/cache.h"
#include "io/models/family.h"

namespace worldgen::apps {
namespace {

namespace fs = std::filesystem;

// Every place is relative, so that an installation or a checkout works after being moved.
std::optional<fs::path> bundled_folder() {
  const fs::path folder = binary_folder();
  std::error_code error;
  const bool is_build_folder = fs::exists(folder / "cmake_install.cmake", error);
  for (const char* root :
       {is_build_folder ? kSourceFromBuild : kDataFromProgram, kDataFromLibrary, "..", "../.."}) {
    const fs::path pong = fs::canonical(folder / root / "configs/pong.yaml", error);
    if (!error) return pong.parent_path();
  }
  return std::nullopt;
}

// A broken link counts.
bool is_there(const fs::path& path) {
  std::error_code error;
  return fs::symlink_status(path, error).type() != fs::file_type::not_found;
}

std::optional<fs::path> find_in_hub_cache(const std::string& text) {
  const std::string repository = text.substr(0, text.find('/', text.find('/') + 1));
  if (!io::hub::is_repository_name(repository)) return std::nullopt;
  const fs::path inside = fs::path(text.substr(repository.size())).relative_path();
  const io::hub::ListedModel* listed = io::hub::find_listed(repository);
  if (listed != nullptr && inside.empty()) return bundled_config(listed->name);
  for (const fs::path& snapshot : io::hub::snapshots(repository)) {
    if (inside.empty()) return snapshot;
    if (is_there(snapshot / inside)) return snapshot / inside;
  }

  std::string wanted = repository;
  for (const io::hub::ListedModel& model : io::hub::listed_models()) {
    if (!model.files.empty() && model.files.front().repository == repository &&
        (model.files.front().path + '/').starts_with((inside / "").string())) {
      wanted = model.name;
    }
  }
  // Anything else is more likely a slip in a path.
  constexpr std::array kFileTypes = {".yaml", ".yml", ".json", ".safetensors", ".pt", ".pth"};
  const bool names_file =
      std::ranges::any_of(kFileTypes, [&](auto end) { return text.ends_with(end); });
  if (listed == nullptr && (names_file || !inside.empty())) return std::nullopt;
  io::refuse(text, fmt::format("no such file, and it is not in the hub's cache, {}; {}{}",
                               io::hub::cache_folder().string(),
                               listed == nullptr ? "if it is a model on the hub, " : "",
                               io::hub::pull_advice(wanted)));
}

}  // namespace

std::vector<std::string> bundled_names() {
  std::vector<std::string> names;
  std::error_code error;
  for (const fs::path& path : fs::directory_iterator(bundled_folder().value_or(""), error)) {
    if (path.extension() == ".yaml") names.push_back(path.stem());
  }
  std::ranges::sort(names);
  return names;
}

std::optional<fs::path> bundled_config(const std::string& name) {
  const std::vector<std::string> names = bundled_names();
  if (!std::ranges::binary_search(names, name)) return std::nullopt;
  return bundled_folder().value() / (name + ".yaml");
}

const io::hub::ListedModel* published_model(const fs::path& config) {
  const io::hub::ListedModel* model = io::hub::find_listed(config.stem().string());
  const bool is_published = model != nullptr && !model->files.empty();
  return is_published && bundled_config(model->name) == config ? model : nullptr;
}

fs::path find_config(const std::string& text, const fs::path& path) {
  std::error_code error;
  if (!is_there(path)) {
    if (const auto bundled = bundled_config(text)) return *bundled;
    return find_in_hub_cache(text).value_or(path);
  }
  // A folder of outputs may well have the name of their model.
  const bool is_other_folder = fs::is_directory(path, error) && !config_for_folder(path);
  return is_other_folder ? bundled_config(text).value_or(path) : path;
}

std::optional<fs::path> config_for_folder(const fs::path& folder) {
  if (io::is_model_folder(folder)) return folder;
  std::error_code error;
  if (fs::exists(folder / "config.yaml", error)) return folder / "config.yaml";
  for (const io::hub::ListedModel& model : io::hub::listed_models()) {
    // A bare name such as model.pt says nothing about the model.
    const fs::path checkpoint = model.files.empty() ? "" : model.files.front().path;
    if (checkpoint.has_parent_path() && fs::exists(folder / checkpoint, error))
      return bundled_config(model.name);
  }
  return std::nullopt;
}

void check_not_misnamed(const fs::path& config) {
  if (is_there(config)) return;
  if (const std::string stem = config.stem(); bundled_config(stem)) {
    io::refuse(config, fmt::format("no such file; the bundled config is named just '{}'", stem));
  }
  if (config.has_extension()) return;
  const std::vector<std::string> names = bundled_names();
  io::refuse(config, names.empty() ? "no such file, and the bundled configs were not found"
                                   : fmt::format("no such file; the bundled configs are {}",
                                                 fmt::join(names, ", ")));
}

}  // namespace worldgen::apps
