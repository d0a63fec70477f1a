#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/hub/catalog.h"

// Reads the cache that Hugging Face's client keeps. Nothing here writes to it.
namespace worldgen::io::hub {

std::filesystem::path cache_folder();  // from the same variables as the client's
// OWNER/REPO. Such a name is also safe as part of a path, and as a program's argument.
bool is_repository_name(std::string_view text);

// Those that are in the cache: the pinned revision's folder, and then the main branch's.
std::vector<std::filesystem::path> snapshots(const std::string& repository);
std::optional<std::filesystem::path> find_in(const std::filesystem::path& snapshot,
                                             const File& file);
std::optional<std::filesystem::path> find_cached(const File& file);  // in the first that has it

// "fetch it with `worldgen pull NAME`", for a message.
std::string pull_advice(std::string_view name);

}  // namespace worldgen::io::hub
