#include "apps/eval/strip.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/pixels.h"

namespace worldgen::apps {
namespace {

constexpr int kMostClips = 4, kMostColumns = 13;
constexpr int kSmallestTile = 96, kLargestTile = 256;  // pixels, along the longer side
constexpr int kGap = 4, kTextSize = 2, kHeading = 32, kWidestMargin = 320;
constexpr std::string_view kTruthLabel = "true";

// Up to `most` of the numbers below `count`, evenly spaced from the first to the last.
std::vector<int64_t> spread(int64_t count, int64_t most) {
  std::vector<int64_t> picked(std::min(count, most));
  for (int64_t i = 1; i < std::ssize(picked); ++i)
    picked[i] = i * (count - 1) / (std::ssize(picked) - 1);
  return picked;
}

FrameShape tile_for(FrameShape frame) {
  const int shrink = (std::max(frame.height, frame.width) + kLargestTile - 1) / kLargestTile;
  return {std::max(frame.height / shrink, 1), std::max(frame.width / shrink, 1), 3};
}

}  // namespace

Strip::Strip(const ClipSet& clips, std::span<const std::string> models, FrameShape shape)
    : clips_(spread(clips.size(), kMostClips)),
      frames_(spread(clips.options().horizon + 1, kMostColumns)),
      rows_(static_cast<int>(models.size()) + 1),
      tile_(tile_for(shape)),
      scale_((kSmallestTile - 1) / std::max(tile_.height, tile_.width) + 1) {
  std::vector<std::string_view> labels = {kTruthLabel};
  labels.insert(labels.end(), models.begin(), models.end());
  for (const std::string_view label : labels)
    margin_ = std::max(margin_, io::Canvas::text_width(label, kTextSize) + 4 * kGap);
  margin_ = std::min(margin_, kWidestMargin);
  const int clip_count = static_cast<int>(clips_.size()),
            columns = static_cast<int>(frames_.size());
  const io::Box past = tile_at(clip_count - 1, rows_, columns);
  canvas_ = {past.left, past.top, io::kWhite};

  for (int column = 0; column < columns; ++column) {
    const io::Box tile = tile_at(0, 0, column);
    canvas_.write(column == 0 ? "context" : fmt::format("+{}", frames_[column]),
                  {tile.left, 0, tile.width, kHeading}, kTextSize, io::Align::kCentre);
  }
  for (int clip = 0; clip < clip_count; ++clip) {
    const auto [recording, first] = clips.place(clips_[clip]);
    const int64_t each = recording->clip_frames;
    canvas_.write(fmt::format("{}, {} {}", recording->path.filename().string(),
                              each > 0 ? "clip" : "from frame", each > 0 ? first / each : first),
                  {margin_, tile_at(clip, 0, 0).top - kHeading, past.left - margin_, kHeading},
                  kTextSize, io::Align::kLeft, {120, 120, 120});
    for (int row = 0; row < rows_; ++row) {
      const io::Box tile = tile_at(clip, row, 0);
      canvas_.write(labels[row], {2 * kGap, tile.top, margin_ - 4 * kGap, tile.height}, kTextSize,
                    io::Align::kRight);
    }
  }
}

io::Box Strip::tile_at(int clip, int row, int column) const {
  const int width = tile_.width * scale_, height = tile_.height * scale_;
  return {margin_ + column * (width + kGap),
          (clip + 2) * kHeading + (clip * rows_ + row) * (height + kGap), width, height};
}

void Strip::add_truth(int64_t clip, int frame, std::span<const float> values, FrameShape shape) {
  if (model_ == 0) add(clip, 0, frame, values, shape);
}

void Strip::add_prediction(int64_t clip, int frame, std::span<const float> values,
                           FrameShape shape) {
  add(clip, model_ + 1, frame, values, shape);
}

void Strip::add(int64_t clip, int row, int frame, std::span<const float> values, FrameShape shape) {
  const auto block = std::ranges::find(clips_, clip), column = std::ranges::find(frames_, frame);
  if (block == clips_.end() || column == frames_.end()) return;
  std::vector<uint8_t> pixels(values.size());
  std::ranges::transform(values, pixels.begin(), display_byte);
  const io::Box tile = tile_at(static_cast<int>(block - clips_.begin()), row,
                               static_cast<int>(column - frames_.begin()));
  canvas_.paste(io::fit_pixels(pixels, shape, tile_), tile_, tile.left, tile.top, scale_);
}

}  // namespace worldgen::apps
