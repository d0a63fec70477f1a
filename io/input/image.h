#pragma once

#include <filesystem>
#include <span>
#include <string_view>

#include "core/model.h"

namespace worldgen::io {

// A JPEG, or a PNG that is not animated.
bool is_still_image(std::string_view file_bytes);

// Decodes one, turns it as its EXIF data says and fits it to `shape`. Throws InputError.
void read_image(const std::filesystem::path& path, FrameShape shape, std::span<float> frame);

}  // namespace worldgen::io
