#include "apps/api/api_engine.h"

#include <fmt/format.h>

#include <algorithm>

#include "apps/runtime/option_table.h"
#include "core/base/error.h"

namespace worldgen::apps {

FrameBuffers part_of(const FrameBuffers& whole, size_t first, size_t count) {
  const auto part = [&](auto all) { return all.empty() ? all : all.subspan(first, count); };
  return {part(whole.pixels), part(whole.values), whole.memory};
}

struct ApiEngine::Settings {
  Settings(const std::filesystem::path& config, NamedOptions options) {
    if (!options.emplace("config", config).second) {
      throw InputError("the config is the first argument, not an option");
    }
    OptionReader reader(std::move(options));
    reader.read(model_options(), model);
    reader.read(device_options(), device);
    reader.refuse_the_rest("an engine");
  }

  ModelOptions model;
  DeviceOptions device;
};

ApiEngine::ApiEngine(const std::filesystem::path& config, const NamedOptions& options,
                     const Warn& warn)
    : ApiEngine(Settings(config, options), warn) {}

ApiEngine::ApiEngine(const Settings& settings, const Warn& warn)
    : model_(settings.model, warn), runtime_(model_, settings.device) {}

void ApiEngine::check(const Move& move, const Rollout& rollout, int frames) const {
  if (move.piloted && !rollout.has_pilot()) {
    throw InputError("this world has no pilot, so it needs an action");
  }
  runtime_.check(move.action);
  if (move.frame_actions.empty()) return;
  if (!model_.action_space().key_map) {
    throw InputError("this model takes one action a step, not one for each frame");
  }
  if (std::ssize(move.frame_actions) != frames) {
    throw InputError(fmt::format("this step makes {} frames, but has actions for {}", frames,
                                 move.frame_actions.size()));
  }
}

std::vector<RolloutStep> ApiEngine::steps_for(std::span<Rollout* const> rollouts,
                                              std::span<const Move> moves) const {
  if (moves.size() != rollouts.size()) {
    throw InputError(fmt::format("a step needs an action for each of its {} worlds, and has {}",
                                 rollouts.size(), moves.size()));
  }
  std::vector sorted(rollouts.begin(), rollouts.end());
  std::ranges::sort(sorted);
  if (std::ranges::adjacent_find(sorted) != sorted.end()) {
    throw InputError("a step takes worlds of one engine, each at most once");
  }
  std::vector<RolloutStep> steps;
  steps.reserve(moves.size());
  for (const Move& move : moves) {
    Rollout* rollout = rollouts[steps.size()];
    check(move, *rollout, rollout->next_step_frames());
    steps.push_back({.rollout = rollout,
                     .action = move.action,
                     .piloted = move.piloted,
                     .frame_actions = move.frame_actions});
  }
  return steps;
}

void ApiEngine::step(std::span<const RolloutStep> steps) {
  if (steps.empty()) return;
  model_.check_unchanged();
  runtime_.step_checked(steps);
  model_.check_unchanged();
}

int ApiEngine::common_frames(std::span<const RolloutStep> steps) {
  const int frames = steps.empty() ? 0 : steps.front().rollout->next_step_frames();
  for (const RolloutStep& step : steps) {
    if (step.rollout->next_step_frames() == frames) continue;
    throw InputError(fmt::format(
        "these worlds would make {} and {} frames, as a first step is shorter; step new worlds "
        "apart from the others",
        frames, step.rollout->next_step_frames()));
  }
  return frames;
}

void ApiEngine::step_into(std::span<RolloutStep> steps, const FrameBuffers& out) {
  const size_t size = common_frames(steps) * model_.frame_shape().size();
  for (size_t i = 0; i < steps.size(); ++i) steps[i].into = part_of(out, i * size, size);
  step(steps);
}

void ApiEngine::step_for_last_frames(std::span<RolloutStep> steps, const FrameBuffers& out) {
  if (model_.frames_per_step() == 1) return step_into(steps, out);
  const bool floats = !out.values.empty();
  const size_t each = model_.step_size(), size = model_.frame_shape().size();
  const size_t count = steps.size() * each, bytes = count * (floats ? sizeof(float) : 1);
  if (scratch_bytes_ < bytes) {
    scratch_ = runtime_.allocate(bytes);
    scratch_bytes_ = bytes;
  }
  const FrameBuffers all = {{static_cast<uint8_t*>(scratch_.get()), floats ? 0 : count},
                            {static_cast<float*>(scratch_.get()), floats ? count : 0},
                            Memory::kDevice};
  for (size_t i = 0; i < steps.size(); ++i) steps[i].into = part_of(all, i * each, each);
  step(steps);
  for (size_t i = 0; i < steps.size(); ++i) {
    const size_t last = i * each + (steps[i].rollout->frame_count() - 1) * size;
    if (floats) {
      runtime_.copy(&out.values[i * size], &all.values[last], size * sizeof(float));
    } else {
      runtime_.copy(&out.pixels[i * size], &all.pixels[last], size);
    }
  }
}

}  // namespace worldgen::apps
