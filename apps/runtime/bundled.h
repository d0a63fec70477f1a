#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "io/hub/catalog.h"

// Finding a config by name: among those that come with worldgen, or in the model hub's cache.
namespace worldgen::apps {

std::vector<std::string> bundled_names();  // "pong", "room", ..., sorted
std::optional<std::filesystem::path> bundled_config(const std::string& name);
// The published model that this bundled config stands for, or null.
const io::hub::ListedModel* published_model(const std::filesystem::path& config);

// What --config means by `text`, which as a path is `path`: that file or model's folder if it is
// there, else the bundled config of that name, else OWNER/REPO[/PATH] in the hub's cache. A name
// has no extension, so it never stands in for the user's own pong.yaml, which may be another model.
// Throws InputError for a repository that is not in the cache.
std::filesystem::path find_config(const std::string& text, const std::filesystem::path& path);
// A folder's own config. For a downloaded repository that has none, it is the bundled one.
std::optional<std::filesystem::path> config_for_folder(const std::filesystem::path& folder);
// Throws InputError, with the right name, if a config is missing and a bundled one may be meant.
void check_not_misnamed(const std::filesystem::path& config);

}  // namespace worldgen::apps
