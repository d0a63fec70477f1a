#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "apps/runtime/pinned_bytes.h"
#include "apps/runtime/world_settings.h"
#include "core/engine/engine.h"
#include "io/actions/actions.h"
#include "io/media/prompt.h"

namespace worldgen::apps {

class Runtime;

// The file that --actions means by this text, unless the text is a script.
std::optional<std::filesystem::path> action_file(const std::string& file_or_script,
                                                 const std::filesystem::path& folder = {});
// A warning if a prompt's actions do not line up with its frames. A script may end early, as its
// last action is meant to hold.
std::optional<std::string> prompt_mismatch(const HostModel& model, int64_t frames,
                                           const io::ActionSequence& actions,
                                           const std::optional<std::filesystem::path>& file);

// One world and the frames of its last step. Runtime::step() advances it, and it must not outlive
// its runtime. Whatever takes input here throws InputError.
class Rollout {
 public:
  // [H, W, C], valid until the next step.
  struct Frame {
    std::span<const float> values;  // empty unless the step kept them
    std::span<const uint8_t> pixels;
  };

  Rollout(Runtime& runtime, const WorldSettings& settings);
  // Resumes. The state's leftover frames count as those of the last step.
  Rollout(Runtime& runtime, const WorldSettings& settings, const io::SavedState& saved);
  // A copy with the same future, made on the device.
  Rollout fork() const { return {*this, world_.fork()}; }

  uint64_t seed() const { return world_.seed(); }
  const Sampling& sampling() const { return world_.sampling(); }
  uint64_t steps_generated() const { return world_.steps_generated(); }
  int64_t samples_committed() const { return world_.samples_committed(); }  // frames, or latents
  int next_step_frames() const { return world_.next_step_frames(); }
  int samples_held() const { return world_.samples_held(); }  // in the KV cache
  const EmbeddedText* text() const { return world_.text(); }  // null until it has one
  bool has_pilot() const { return pilot_ != nullptr; }
  void set_seed(uint64_t seed) { world_.set_seed(seed); }
  void set_sampling(const Sampling& sampling) { world_.set_sampling(sampling); }
  void reset();  // forgets its history, but keeps its text or its picture
  // It takes over from the next step. See HostModel::tokenize() for `warn`.
  void set_text(const std::string& text, const Warn& warn = {});

  // These append frames to its history, and repeat the last one to fill a latent. They return
  // how many they read. A model that needs a picture starts afresh from the last frame instead.
  // `go_on` gets the number of frames so far. If it says no, the history has only part of them.
  int64_t prompt(io::PromptReader& frames, const io::ActionSequence& actions,
                 const std::function<bool(int64_t frames)>& go_on = {});
  int64_t prompt(std::span<const uint8_t> pixels, const io::ActionSequence& actions);
  void prompt(std::span<const float> values, const io::ActionSequence& actions = {});
  void make_up_picture();  // if the model needs one, to time steps with
  // Makes up a history that fills the KV cache, to time steps with. It needs one step before it.
  void fill_window();

  // Of the last step.
  bool is_finite() const { return last_step_.finite; }
  int frame_count() const { return last_step_.frames; }
  const std::optional<Choice>& choice() const { return last_step_.choice; }  // if piloted
  const std::optional<Outcome>& outcome() const { return last_step_.outcome; }
  // [frames, H, W, C]
  const std::vector<uint8_t>& pixels() const { return frames_.pixels.bytes(); }
  std::optional<Frame> take_frame();  // each in turn

  // Frames that have values and were not taken are saved as leftover frames.
  io::SavedState save() const;

 private:
  friend class Runtime;

  struct Frames {
    std::vector<float> values;
    PinnedBytes pixels;
    size_t taken = 0;  // elements
  };

  Rollout(const Rollout& other, World world);

  Runtime* runtime_;
  World world_;
  bool commit_is_default_;
  std::shared_ptr<const io::LoadedPilot> pilot_;  // may be null
  Frames frames_;
  StepResult last_step_;
};

}  // namespace worldgen::apps
