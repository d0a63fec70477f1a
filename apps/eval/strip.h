#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "apps/eval/clips.h"
#include "io/output/canvas.h"

namespace worldgen::apps {

// A picture of a few clips: for each, a row of true frames, and below it a row for each model.
// Frame 0 is the last of the context. Frames that it does not show are ignored.
class Strip {
 public:
  // The tiles follow `shape`, which is the first model's.
  Strip(const ClipSet& clips, std::span<const std::string> models, FrameShape shape);

  void select_model(int index) { model_ = index; }
  void add_truth(int64_t clip, int frame, std::span<const float> values, FrameShape shape);
  void add_prediction(int64_t clip, int frame, std::span<const float> values, FrameShape shape);

  const io::Canvas& canvas() const { return canvas_; }

 private:
  io::Box tile_at(int clip, int row, int column) const;
  void add(int64_t clip, int row, int frame, std::span<const float> values, FrameShape shape);

  std::vector<int64_t> clips_, frames_;  // those shown
  int rows_;                             // for each clip
  FrameShape tile_;                      // before it is enlarged
  int scale_, margin_ = 0;
  int model_ = 0;
  io::Canvas canvas_{0, 0, io::kWhite};
};

}  // namespace worldgen::apps
