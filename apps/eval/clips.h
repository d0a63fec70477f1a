#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "apps/eval/eval.h"
#include "apps/runtime/host_model.h"
#include "apps/runtime/path_claims.h"
#include "io/media/footage.h"

// Everything here throws InputError.
namespace worldgen::apps {

// Where the clips are in the footage. That is the same for every model.
class ClipSet {
 public:
  struct Place {
    const io::Recording* recording = nullptr;
    int64_t first = 0;  // frame
  };

  // Reads all of the footage once, to check it. `shape` is a model's.
  ClipSet(std::span<const std::filesystem::path> data, const ClipOptions& options,
          FrameShape shape);

  const ClipOptions& options() const { return options_; }
  int64_t size() const { return size_; }
  Place place(int64_t clip) const;  // later clips are further on

  void claim_files(PathClaims& claims) const;
  void check_unchanged() const { watch_.check(); }

 private:
  // Clips that start `stride` frames apart.
  struct Run {
    size_t recording = 0;
    int64_t first = 0, stride = 0;
    int64_t clips_before = 0;
  };

  void add_runs(size_t recording);
  void add_run(size_t recording, int64_t first, int64_t stride, int64_t clips);

  ClipOptions options_;
  std::vector<io::Recording> recordings_;
  std::vector<Run> runs_;
  int64_t available_ = 0, size_ = 0;
  int64_t too_short_ = 0, longest_ = 0;  // episodes or clips, and frames
  InputWatch watch_;
};

bool takes_actions(const HostModel& model);

// Reads clips for one model. Their indices must rise.
class ClipReader {
 public:
  using Frame = std::shared_ptr<const std::vector<float>>;  // [H, W, C] in [−1, 1]

  ClipReader(const ClipSet& clips, const HostModel& model, std::optional<io::Fit> fit = {});

  std::vector<Frame> frames(int64_t clip);
  std::vector<Action> actions(int64_t clip);  // that led to each frame

 private:
  void move_to(const io::Recording* recording);

  const ClipSet& clips_;
  const HostModel& model_;
  io::Fit fit_;
  const io::Recording* recording_ = nullptr;
  io::FrameReader read_frame_;
  io::ActionReader read_action_;
  std::deque<Frame> recent_;  // the last clip, which the next may overlap
  int64_t recent_end_ = 0;
};

// Gives each clip the actions of another, picked at random. Of many clips it keeps a sample.
class ActionShuffle {
 public:
  // Reads every clip's actions, which checks them against the model.
  ActionShuffle(const ClipSet& clips, const HostModel& model);

  bool is_possible() const { return donors_.size() > 1; }
  // The context's actions stay the clip's own.
  std::vector<Action> shuffled(int64_t clip, std::vector<Action> actions) const;

 private:
  size_t group_of(int64_t clip) const { return clip * groups_ / clip_count_; }

  int64_t clip_count_, groups_;              // each group is a stretch of neighbouring clips
  std::vector<std::vector<Action>> donors_;  // for each group, the future of a clip outside it
};

}  // namespace worldgen::apps
