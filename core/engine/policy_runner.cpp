#include "core/engine/policy_runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/base/error.h"

namespace worldgen {

void check_fit(const Pilot& pilot, const Model& model) {
  if (model.takes_controls()) {
    throw InputError("a pilot chooses action ids, but this model takes a keyboard and mouse");
  }
  if (model.action_range() != nullptr) {
    throw InputError("a pilot chooses action ids, but this model's action is a vector");
  }
  if (model.autoencoder() != nullptr || model.chunk_size() > 1) {
    throw InputError("a pilot needs a model that denoises one frame of pixels at a time");
  }
  const PilotLayout& sees = pilot.layout;
  const FrameShape frame = model.frame_shape();
  if (frame != FrameShape{sees.height, sees.width, sees.channels}) {
    throw InputError(fmt::format("the pilot sees frames of {}x{}x{}, but the model's are {}x{}x{}",
                                 sees.width, sees.height, sees.channels, frame.width, frame.height,
                                 frame.channels));
  }
  if (const int last = std::ranges::max(pilot.actions); last >= model.action_count()) {
    throw InputError(fmt::format("the pilot may choose action {}, but the model has 0 to {}", last,
                                 model.action_count() - 1));
  }
}

PolicyRunner::PolicyRunner(std::shared_ptr<const Pilot> pilot, std::unique_ptr<Backend> backend)
    : pilot_(std::move(pilot)),
      backend_(std::move(backend)),
      schedule_(backend_->add_schedule(pilot_->schedule)) {}

// The first run takes the prefix and picks the first token. Each later run picks one more.
void PolicyRunner::plan(std::span<const PlanRequest> requests) {
  constexpr size_t kMostSequences = 16384;  // in one run; they fill any device many times over
  const PilotLayout& layout = pilot_->layout;
  const size_t most = kMostSequences / layout.prefix();
  for (; requests.size() > most; requests = requests.subspan(most)) plan(requests.first(most));

  std::vector<PolicySettings> settings(requests.size());
  std::vector<SequenceStep> steps;
  for (int token = 0; token < layout.horizon; ++token, steps.clear()) {
    const int count = token == 0 ? layout.prefix() : 1;
    for (size_t i = 0; i < requests.size(); ++i) {
      const PlanRequest& request = requests[i];
      PolicyState& policy = *request.state;
      if (token == 0) policy.state_.rewind();
      policy.next_choice_ = 0;
      settings[i] = {static_cast<float>(policy.oldest_slot_), policy.temperature_,
                     request.given.empty() ? -1 : static_cast<float>(request.given[token])};
      for (int place = 0; place < count; ++place) {
        steps.push_back(policy.state_.step(place, count));
        steps.back().inputs[Pilot::kSettingsInput] = {&settings[i].oldest_slot};
      }
      policy.state_.commit(count);
      SequenceStep& last = steps.back();
      last.seed = request.seed;
      last.noise_index = request.index + token;
      last.outputs[Pilot::kChoiceOutput] = {&policy.plan_[token].token};
      if (request.logits.empty()) continue;
      last.outputs[Pilot::kLogitsOutput] = {&request.logits[size_t{1} * token * layout.vocabulary]};
    }
    backend_->run({schedule_, steps});
  }
}

PolicyState::PolicyState(PolicyRunner& runner, const PilotState& state)
    : runner_(runner),
      temperature_(state.temperature),
      state_(runner.pilot()->network, runner.backend()) {
  if (std::isnan(temperature_) || temperature_ < 0 || temperature_ > kMaxTemperature) {
    throw InputError(
        fmt::format("the temperature is {}; it must be 0 to {}", temperature_, kMaxTemperature));
  }
  const auto is_known = [&](Choice saved) {
    return std::ranges::count(runner.pilot()->actions, saved.action) > 0;
  };
  if (std::ssize(state.seen) % layout().frame_size() != 0 ||
      std::ssize(state.plan) > layout().horizon || !std::ranges::all_of(state.plan, is_known)) {
    throw InputError("the state's frames or plan do not fit the pilot");
  }
  write(state.seen, state.plan);
}

void PolicyState::write(std::span<const float> frames, std::span<const Choice> plan) {
  std::vector<float> seen(size_t{1} * layout().frames * layout().frame_size());
  std::ranges::copy_backward(frames.last(std::min(frames.size(), seen.size())), seen.end());
  plan_.assign(layout().horizon - plan.size(), {});
  next_choice_ = static_cast<int>(plan_.size());
  for (const Choice each : plan) {
    plan_.push_back({0, static_cast<float>(each.action), each.log_probability});
  }
  oldest_slot_ = 0;
  runner_.backend().write_tensor(state_.id(), Pilot::kFramesTensor, 0, seen);
  runner_.backend().write_tensor(state_.id(), Pilot::kPlanTensor, 0,
                                 {&plan_[0].token, plan_.size() * kFloatsIn<PlannedToken>});
}

Choice PolicyState::choice(int index) const {
  return {static_cast<int32_t>(plan_.at(index).action), plan_[index].log_probability};
}

PilotState PolicyState::save() const {
  PilotState saved{runner_.pilot(), temperature_,
                   runner_.backend().read_tensor(state_.id(), Pilot::kFramesTensor, 0)};
  std::rotate(saved.seen.begin(),
              saved.seen.begin() + ptrdiff_t{oldest_slot_} * layout().frame_size(),
              saved.seen.end());
  for (int i = next_choice_; i < layout().horizon; ++i) saved.plan.push_back(choice(i));
  return saved;
}

const float* PolicyState::planned_action() const {
  const float* plan = runner_.backend().tensor_address(state_.id(), Pilot::kPlanTensor);
  return &reinterpret_cast<const PlannedToken*>(plan)[next_choice_].action;
}

float* PolicyState::next_frame() const {
  return runner_.backend().tensor_address(state_.id(), Pilot::kFramesTensor) +
         ptrdiff_t{oldest_slot_} * layout().frame_size();
}

std::optional<Choice> PolicyState::commit(bool piloted) {
  oldest_slot_ = (oldest_slot_ + 1) % layout().frames;
  if (piloted) return choice(next_choice_++);
  drop_plan();
  return std::nullopt;
}

void PolicyState::show(std::span<const float> frames) {
  std::vector<float> seen = save().seen;
  frames = frames.last(std::min(frames.size(), seen.size()));
  seen.insert(seen.end(), frames.begin(), frames.end());
  write(seen, {});
}

}  // namespace worldgen
