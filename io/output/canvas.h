#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "core/program/model.h"
#include "io/output/palette.h"

namespace worldgen::io {

constexpr Colour kWhite = {255, 255, 255}, kInk = {32, 32, 32};

struct Box {
  int left = 0, top = 0, width = 0, height = 0;
};

enum class Align { kLeft, kCentre, kRight };

// An RGB picture to draw figures on. What falls outside it is left out.
class Canvas {
 public:
  // Text is in stb_easy_font, enlarged `size` times. It has only ASCII; other letters become '?'.
  static int text_width(std::string_view text, int size);
  static int text_height(int size) { return 12 * size; }

  Canvas(int width, int height, Colour background);

  FrameShape shape() const { return shape_; }
  std::span<const uint8_t> pixels() const { return pixels_; }

  void blend(int x, int y, Colour colour, double opacity);
  void fill(Box box, Colour colour);
  // [H, W, 3] bytes, enlarged `scale` times.
  void paste(std::span<const uint8_t> pixels, FrameShape shape, int left, int top, int scale);
  // One line, halfway down the box. If it is too wide it is set smaller, and then cut short.
  void write(std::string_view text, Box box, int size, Align align, Colour colour = kInk);

 private:
  FrameShape shape_;
  std::vector<uint8_t> pixels_;
};

// A frame with one to four channels, as RGB of another size. Black bars keep its aspect.
std::vector<uint8_t> fit_pixels(std::span<const uint8_t> pixels, FrameShape from, FrameShape to);

}  // namespace worldgen::io
