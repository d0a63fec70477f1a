#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "apps/jobs/job_options.h"
#include "apps/runtime/runtime.h"

namespace worldgen::apps::play {

// A PNG file of the model's size, or null. A world starts from exactly what a bundle holds.
using Picture = std::shared_ptr<const std::string>;

// Throws InputError.
Picture fit_start_picture(std::string_view file, const std::string& name, FrameShape shape,
                          io::Fit fit, int64_t max_pixels);

// What --prompt and --resume give every world to start from: a picture, or a history.
struct Start {
  // Reads the state and the whole prompt, to check them. Throws InputError.
  Start(const JobOptions& options, const HostModel& model);
  // Runs a clip through the model, once for all worlds.
  void read_clip(Runtime& runtime, const WorldSettings& world, const JobOptions& options);

  Picture picture;
  std::optional<io::SavedState> history;
  bool has_clip = false, has_state = false;  // what the history is made of
  Picture last_frame;                        // of a clip
  io::ActionSequence clip_actions;
};

}  // namespace worldgen::apps::play
