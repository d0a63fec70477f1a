#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace worldgen::io {

using Colour = std::array<uint8_t, 3>;  // RGB

constexpr size_t kPaletteSize = 256;

struct IndexedPicture {
  std::vector<Colour> palette;
  std::vector<uint8_t> indices;
};

// A palette for one picture, by cutting the box of colours with the largest squared error at its
// mean. It stops once every pixel is within 3 levels of its entry: a model's flat areas are
// faintly noisy, and keeping that noise would multiply a GIF's size.
IndexedPicture quantize(std::span<const Colour> pixels);

}  // namespace worldgen::io
