#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace worldgen::apps {

// What tells each path from the others, without the parts that all share or its extension:
// runs/a/config.yaml and runs/b/config.yaml are "a" and "b". Different paths get different names.
std::vector<std::string> short_names(std::span<const std::filesystem::path> paths);

}  // namespace worldgen::apps
