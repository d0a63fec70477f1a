#pragma once

#include <string_view>

namespace worldgen::apps::play {

// The files of this folder as one HTML document, in which "{nonce}" is still to be replaced.
extern const std::string_view kPage;

}  // namespace worldgen::apps::play
