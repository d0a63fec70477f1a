#pragma once

#include <string>
#include <vector>

namespace worldgen::apps {

// Has Hugging Face's `hf` program put these files into its cache, at the pinned revision if there
// is one. Of several files, it passes over those that the repository lacks. Throws InputError if
// the program is not installed, std::runtime_error if it fails, and Interrupted.
void download(const std::string& repository, const std::vector<std::string>& paths, bool quiet);

}  // namespace worldgen::apps
