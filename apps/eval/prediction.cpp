#include "apps/eval/prediction.h"

#include <algorithm>
#include <utility>

namespace worldgen::apps {
namespace {

// The context, with its first frame repeated until it fills whole latents. A prompt would repeat
// the last, and so hold the world still just before the frames that are scored.
class ContextReader final : public io::PromptReader {
 public:
  ContextReader(std::span<const ClipReader::Frame> frames, const Model& model) : frames_(frames) {
    const int each = model.frames_per_sample();
    const int past_first = static_cast<int>(frames.size()) - model.first_sample_frames();
    next_ = model.picture() != nullptr ? static_cast<int>(frames.size()) - 1
                                       : -((each - past_first % each) % each);
  }

  int next_index() const { return next_; }  // negative for the repeats

  bool next(std::span<float> frame) override {
    if (next_ == std::ssize(frames_)) return false;
    std::ranges::copy(*frames_[std::max(next_++, 0)], frame.begin());
    return true;
  }

 private:
  std::span<const ClipReader::Frame> frames_;
  int next_;
};

}  // namespace

Prediction::Prediction(Runtime& runtime, const WorldSettings& settings,
                       const std::optional<std::string>& text,
                       std::span<const ClipReader::Frame> context, std::vector<Action> actions)
    : model_(&runtime.model()),
      rollout_(runtime, settings),
      actions_(std::move(actions)),
      context_(static_cast<int>(context.size())) {
  if (text && model_->tokenizer() != nullptr) rollout_.set_text(*text);
  ContextReader reader(context, *model_->model());
  io::ActionSequence step_actions;
  for (int frame = reader.next_index(); frame < context_; frame += model_->frames_per_step()) {
    step_actions.append(actions_[std::max(frame, 0)]);
  }
  rollout_.prompt(reader, step_actions);
  if (model_->needs_picture()) next_ = -1;  // its first frame is its own rendering of the picture
}

Prediction::Prediction(const Prediction& other, std::vector<Action> actions)
    : model_(other.model_),
      rollout_(other.rollout_.fork()),
      actions_(std::move(actions)),
      context_(other.context_),
      next_(other.next_) {}

Prediction::Prediction(const Prediction& other, Runtime& runtime, const WorldSettings& settings)
    : model_(&runtime.model()),
      rollout_(runtime, settings, other.rollout_.save()),
      actions_(other.actions_),
      context_(other.context_),
      next_(other.next_) {}

// A step may reach past the clip, where the last action holds.
const Action& Prediction::action_at(int horizon) const {
  return actions_[std::min<size_t>(context_ + horizon, actions_.size() - 1)];
}

RolloutStep Prediction::next_step() {
  const int frames = rollout_.next_step_frames();
  first_ = std::exchange(next_, next_ + frames);
  frame_actions_.resize(model_->model()->key_map() != nullptr ? frames : 0);
  for (int i = 0; i < std::ssize(frame_actions_); ++i) frame_actions_[i] = action_at(first_ + i);
  values_.resize(model_->step_size());
  return {.rollout = &rollout_,
          .action = action_at(first()),
          .into = FrameBuffers{.values = values_},
          .frame_actions = frame_actions_};
}

void Prediction::step(Runtime& runtime, std::span<Prediction* const> predictions) {
  std::vector<RolloutStep> steps;
  steps.reserve(predictions.size());
  for (Prediction* prediction : predictions) steps.push_back(prediction->next_step());
  runtime.step(steps);
}

std::span<const float> Prediction::frame(int horizon) const {
  const size_t size = model_->frame_shape().size();
  return std::span(values_).subspan((horizon - first_) * size, size);
}

}  // namespace worldgen::apps
