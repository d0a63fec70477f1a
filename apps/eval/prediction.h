#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "apps/eval/clips.h"
#include "apps/runtime/runtime.h"

namespace worldgen::apps {

// One world's way through a clip's future, under a list of actions.
class Prediction {
 public:
  // Gives a new world the context. `actions` has one for each frame of the whole clip.
  Prediction(Runtime& runtime, const WorldSettings& settings,
             const std::optional<std::string>& text, std::span<const ClipReader::Frame> context,
             std::vector<Action> actions);
  // From where `other` is, with other actions.
  Prediction(const Prediction& other, std::vector<Action> actions);
  // From where `other` is, with its KV cache, but in another runtime.
  Prediction(const Prediction& other, Runtime& runtime, const WorldSettings& settings);

  // Steps all of them as one batch.
  static void step(Runtime& runtime, std::span<Prediction* const> predictions);

  bool is_finite() const { return rollout_.is_finite(); }
  // The last step made the horizons [first(), end()), counted from 0.
  int first() const { return std::max(first_, 0); }
  int end() const { return std::min(next_, horizon()); }
  bool is_over() const { return end() == horizon(); }
  std::span<const float> frame(int horizon) const;

 private:
  int horizon() const { return static_cast<int>(actions_.size()) - context_; }
  const Action& action_at(int horizon) const;
  RolloutStep next_step();

  const HostModel* model_;
  Rollout rollout_;
  std::vector<Action> actions_, frame_actions_;
  int context_;
  int first_ = 0, next_ = 0;   // horizons: of the last step's first frame, and of the next step's
  std::vector<float> values_;  // of the last step
};

}  // namespace worldgen::apps
