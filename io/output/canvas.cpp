#include "io/output/canvas.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "core/base/pixels.h"
#include "io/media/resize.h"

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb_easy_font.h>
#pragma GCC diagnostic pop

namespace worldgen::io {
namespace {

constexpr size_t kLongestText = 200;

// The font indexes its tables with whatever it is given.
std::string in_ascii(std::string_view text) {
  std::string ascii;
  for (const unsigned char byte : text) {
    if (ascii.size() == kLongestText) break;
    if ((byte & 0xC0) == 0x80) continue;  // the rest of a UTF-8 sequence
    ascii += byte < ' ' ? ' ' : byte > '~' ? '?' : static_cast<char>(byte);
  }
  return ascii;
}

// The font's strokes, in its own units.
std::vector<Box> strokes_of(std::string ascii) {
  struct Vertex {
    float x, y, z;
    unsigned char colour[4];
  };
  constexpr size_t kMostStrokes = 16;  // in one letter
  std::vector<Vertex> corners(4 * kMostStrokes * ascii.size());
  const int count = stb_easy_font_print(0, 0, ascii.data(), nullptr, corners.data(),
                                        static_cast<int>(corners.size() * sizeof(Vertex)));
  std::vector<Box> strokes;
  for (int i = 0; i < count; ++i) {
    const Vertex &first = corners[4 * i], &opposite = corners[4 * i + 2];
    strokes.push_back({static_cast<int>(first.x), static_cast<int>(first.y),
                       static_cast<int>(opposite.x - first.x),
                       static_cast<int>(opposite.y - first.y)});
  }
  return strokes;
}

}  // namespace

int Canvas::text_width(std::string_view text, int size) {
  return size * stb_easy_font_width(in_ascii(text).data());
}

Canvas::Canvas(int width, int height, Colour background)
    : shape_{height, width, 3}, pixels_(shape_.size()) {
  fill({0, 0, width, height}, background);
}

void Canvas::blend(int x, int y, Colour colour, double opacity) {
  if (x < 0 || y < 0 || x >= shape_.width || y >= shape_.height) return;
  uint8_t* pixel = &pixels_[(size_t{1} * y * shape_.width + x) * 3];
  for (size_t i = 0; i < 3; ++i) {
    pixel[i] = static_cast<uint8_t>(std::lround(pixel[i] + (colour[i] - pixel[i]) * opacity));
  }
}

void Canvas::fill(Box box, Colour colour) {
  for (int y = std::max(box.top, 0); y < std::min(box.top + box.height, shape_.height); ++y) {
    for (int x = std::max(box.left, 0); x < std::min(box.left + box.width, shape_.width); ++x) {
      std::ranges::copy(colour, &pixels_[(size_t{1} * y * shape_.width + x) * 3]);
    }
  }
}

void Canvas::paste(std::span<const uint8_t> pixels, FrameShape shape, int left, int top,
                   int scale) {
  const uint8_t* pixel = pixels.data();
  for (int y = 0; y < shape.height; ++y) {
    for (int x = 0; x < shape.width; ++x, pixel += 3) {
      fill({left + x * scale, top + y * scale, scale, scale}, {pixel[0], pixel[1], pixel[2]});
    }
  }
}

void Canvas::write(std::string_view text, Box box, int size, Align align, Colour colour) {
  std::string shown = in_ascii(text);
  while (size > 1 && text_width(shown, size) > box.width) --size;
  for (std::string kept = shown; !kept.empty() && text_width(shown, size) > box.width;) {
    kept.pop_back();
    shown = kept + "..";
  }
  const int spare = box.width - text_width(shown, size);
  const int left = box.left + (align == Align::kLeft    ? 0
                               : align == Align::kRight ? spare
                                                        : spare / 2);
  const int top = box.top + (box.height - text_height(size)) / 2 + 2 * size;
  for (const Box& stroke : strokes_of(shown)) {
    fill({left + stroke.left * size, top + stroke.top * size, stroke.width * size,
          stroke.height * size},
         colour);
  }
}

std::vector<uint8_t> fit_pixels(std::span<const uint8_t> pixels, FrameShape from, FrameShape to) {
  if (from == to) return {pixels.begin(), pixels.end()};
  std::vector<float> values(to.size());
  fit_picture(picture_of(pixels.data(), size_t{1} * from.width * from.channels, 8, from, {}), to,
              values, Fit::kPad);
  std::vector<uint8_t> fitted(values.size());
  std::ranges::transform(values, fitted.begin(), display_byte);
  return fitted;
}

}  // namespace worldgen::io
