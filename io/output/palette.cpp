#include "io/output/palette.h"

#include <algorithm>
#include <cstdlib>

namespace worldgen::io {
namespace {

constexpr int kUnseenError = 3;

struct Pixel {
  Colour colour;
  uint32_t position;
};

struct Box {
  std::span<Pixel> pixels;
  Colour mean{};
  size_t channel = 0;  // the one that varies most
  int cut = 0;         // values up to this go to the first half
  int64_t error = 0;   // 0 if the box is fine as it is
};

Box measure(std::span<Pixel> pixels) {
  Box box{pixels};
  const auto count = static_cast<int64_t>(pixels.size());
  int64_t largest = -1;
  int worst = 0;
  for (size_t channel = 0; channel < 3; ++channel) {
    int64_t sum = 0;
    for (const Pixel& pixel : pixels) sum += pixel.colour[channel];
    const auto mean = static_cast<int>((sum + count / 2) / count);
    int64_t squares = 0;
    for (const Pixel& pixel : pixels) {
      const int difference = pixel.colour[channel] - mean;
      squares += int64_t{difference} * difference;
      worst = std::max(worst, std::abs(difference));
    }
    box.mean[channel] = static_cast<uint8_t>(mean);
    box.error += squares;
    if (squares > largest) {
      largest = squares;
      box.channel = channel;
      box.cut = static_cast<int>(sum / count);  // rounded down, so neither half is empty
    }
  }
  if (worst <= kUnseenError) box.error = 0;
  return box;
}

}  // namespace

IndexedPicture quantize(std::span<const Colour> pixels) {
  std::vector<Pixel> order(pixels.size());
  for (uint32_t i = 0; i < order.size(); ++i) order[i] = {pixels[i], i};

  std::vector<Box> boxes = {measure(order)};
  while (boxes.size() < kPaletteSize) {
    Box& box = *std::ranges::max_element(boxes, {}, &Box::error);
    if (box.error == 0) break;
    const std::span<Pixel> all = box.pixels;
    const auto middle = std::partition(all.begin(), all.end(), [&box](const Pixel& pixel) {
      return pixel.colour[box.channel] <= box.cut;
    });
    box = measure({all.begin(), middle});
    boxes.push_back(measure({middle, all.end()}));
  }

  IndexedPicture picture{{}, std::vector<uint8_t>(pixels.size())};
  for (const Box& box : boxes) {
    for (const Pixel& pixel : box.pixels) {
      picture.indices[pixel.position] = static_cast<uint8_t>(picture.palette.size());
    }
    picture.palette.push_back(box.mean);
  }
  return picture;
}

}  // namespace worldgen::io
