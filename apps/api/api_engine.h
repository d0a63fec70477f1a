#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "apps/runtime/runtime.h"

// What the C++ library and the Python package share. Whatever takes input throws InputError, and
// then changes no world.
namespace worldgen::apps {

// The program's options without their dashes.
using NamedOptions = std::map<std::string, std::string>;

// What one world is to do in one step.
struct Move {
  Action action = {};
  std::vector<Action> frame_actions = {};  // in its place; see StepRequest
  bool piloted = false;
};

// The elements [first, first + count) of those buffers that are not empty.
FrameBuffers part_of(const FrameBuffers& whole, size_t first, size_t count);

// A model on a device, which its worlds keep alive. Use them from one thread at a time.
class ApiEngine {
 public:
  // The options are the program's for the model and the device.
  ApiEngine(const std::filesystem::path& config, const NamedOptions& options, const Warn& warn);

  HostModel& model() { return model_; }
  const HostModel& model() const { return model_; }
  Runtime& runtime() { return runtime_; }
  const Runtime& runtime() const { return runtime_; }

  void check(const Move& move, const Rollout& rollout, int frames) const;  // that the step makes
  // The steps of distinct worlds, which keep their frames unless `into` is then set.
  std::vector<RolloutStep> steps_for(std::span<Rollout* const> rollouts,
                                     std::span<const Move> moves) const;
  void step(std::span<const RolloutStep> steps);

  // How many frames each of these steps makes, which must be the same for all.
  static int common_frames(std::span<const RolloutStep> steps);
  void step_into(std::span<RolloutStep> steps,
                 const FrameBuffers& out);  // [worlds, frames, H, W, C]
  void step_for_last_frames(std::span<RolloutStep> steps,
                            const FrameBuffers& out);  // [worlds, H, W, C]

 private:
  struct Settings;
  ApiEngine(const Settings& settings, const Warn& warn);

  HostModel model_;
  Runtime runtime_;
  std::shared_ptr<void> scratch_;  // on the device, for steps whose last frames are wanted
  size_t scratch_bytes_ = 0;
};

}  // namespace worldgen::apps
