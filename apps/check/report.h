#pragma once

#include <string>
#include <utility>
#include <vector>

namespace worldgen::apps {

// The hardware and versions that a bug report needs, as names and texts.
std::vector<std::pair<std::string, std::string>> describe_system();

}  // namespace worldgen::apps
