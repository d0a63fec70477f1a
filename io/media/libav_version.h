#pragma once

#include <string>

namespace worldgen::io {

std::string ffmpeg_version();  // of the libraries that are loaded

}  // namespace worldgen::io
