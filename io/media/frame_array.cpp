#include "io/media/frame_array.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "core/base/pixels.h"
#include "io/base/file.h"

namespace worldgen::io {
namespace {

class ArraySource final : public PictureSource {
 public:
  ArraySource(FrameArray array, FrameShape shape, const Warn& warn)
      : array_(std::move(array)), size_(element_count(array_.shape)) {
    const std::filesystem::path& path = array_.name;
    Shape sizes = array_.shape;
    if (sizes.size() == 3) sizes.insert(sizes.begin(), 1);
    const bool colours = shape.channels <= kMaxColourChannels;
    if (sizes.size() != 4 || size_ == 0 ||
        (colours ? sizes[3] > kMaxColourChannels : sizes[3] != shape.channels)) {
      refuse(path,
             fmt::format("has the shape {}; expected [frames, height, width, {}], channels last",
                         shape_text(array_.shape), shape.channels));
    }
    if (sizes[1] * sizes[2] > kMaxPicturePixels) {
      refuse(path, fmt::format("has frames past the limit of {} pixels", kMaxPicturePixels));
    }
    stored_ = {static_cast<int>(sizes[1]), static_cast<int>(sizes[2]), static_cast<int>(sizes[3])};
    if (array_.is_floating && seems_unit_range()) warn(kUnitRangeWarning);
  }

  std::optional<TimedPicture> next() override {
    if (count_ * stored_.size() == size_) return std::nullopt;
    const auto read = [this, index = count_++](int y, std::span<float> row) {
      read_row(index, y, row);
    };
    return TimedPicture{{stored_, {}, read}};
  }

 private:
  // It samples the whole of a large array, whose first frames may just be bright.
  bool seems_unit_range() const {
    constexpr size_t kPiece = 4096, kPieces = 1024;
    std::vector<float> values;
    bool positive = false;
    for (size_t at = 0; at < size_; at += std::max(kPiece, size_ / kPieces)) {
      values.resize(std::min(kPiece, size_ - at));
      array_.read(at, values);
      const auto [least, most] = std::ranges::minmax(values);
      if (least < 0 || most > 1.001F) return false;
      positive = positive || most > 0;
    }
    return positive;
  }

  void read_row(size_t index, int y, std::span<float> row) const {
    array_.read(index * stored_.size() + static_cast<size_t>(y) * row.size(), row);
    for (float& value : row) {
      if (!array_.is_floating) value = sample_from_byte(value);
      if (std::isnan(value) || std::abs(value) > kLargestSample) {
        refuse(array_.name,
               fmt::format("frame {} holds the value {}; floats must be in [-1, 1], and "
                           "values up to 255 must be uint8",
                           index, value));
      }
    }
  }

  FrameArray array_;
  size_t size_;
  FrameShape stored_;
  size_t count_ = 0;
};

}  // namespace

Source open_array(FrameArray array, FrameShape shape, const Warn& warn) {
  return std::make_unique<ArraySource>(std::move(array), shape, warn);
}

}  // namespace worldgen::io
