#pragma once

// Recorded frames with their actions, in the forms that the trainer takes. Nothing here holds more
// than a frame at a time, and everything throws InputError.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/actions/actions.h"
#include "io/base/warn.h"
#include "io/base/zip_archive.h"
#include "io/media/resize.h"

namespace worldgen::io {

// One file of footage.
struct Recording {
  enum class Kind { kVideo, kArray, kEpisode };  // the last two are .npy and .npz

  Kind kind = Kind::kVideo;
  std::filesystem::path path;
  // Those beside it that may hold its actions. An episode has its own.
  std::vector<std::filesystem::path> action_files = {};

  // The rest is filled in by measure().
  int64_t frames = 0;                // in all
  int64_t clip_frames = 0;           // of each, if it is shaped [clips, frames, H, W, C]; else 0
  std::vector<int64_t> resets = {};  // the frames, past the first, at which an episode starts
};

// The file itself, or a folder's frames.npy, videos and .npz files in the order of their names.
std::vector<Recording> find_recordings(const std::filesystem::path& path);
// Reads it through, so that damage is found before any work is done. `shape` is the model's.
void measure(Recording& recording, FrameShape shape, const Warn& warn);

// Which of an episode's arrays is the one that we call `ours`. Other libraries' names count too, in
// any letter case.
std::optional<std::string> episode_array(const std::vector<std::string>& names,
                                         const std::string& ours);
std::optional<std::string> episode_array(const ZipArchive& archive, const std::string& ours);

// Fills [H, W, C], nominally in [−1, 1]. Indices run through all of a file's clips, and must rise.
using FrameReader = std::function<void(int64_t index, std::span<float> frame)>;
FrameReader open_frames(const Recording& recording, FrameShape shape, Fit fit);

// How a model takes recorded actions.
struct ActionRules {
  ActionSpace space;
  // An action file may have an entry for each step, in place of one for each frame.
  int frames_per_step = 1, first_step_frames = 1;
};

// The action that led to the frame with this index.
using ActionReader = std::function<Action(int64_t index)>;
ActionReader open_actions(const Recording& recording, const ActionRules& rules, const Warn& warn);

}  // namespace worldgen::io
