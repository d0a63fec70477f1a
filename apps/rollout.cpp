#include "apps/rollout.h"

#include <algorithm>
#include <bit>

#include "apps/process.h"
#include "io/input/prompt.h"

namespace worldgen::apps {

const WorldState& StateCache::get(const std::filesystem::path& path) {
  constexpr size_t kKept = 4;
  const auto known = std::ranges::find(recent_, path, &decltype(recent_)::value_type::first);
  if (known != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, known);
  } else {
    if (recent_.size() == kKept) recent_.pop_back();
    recent_.emplace_front(path, io::read_state(path, model_).world);
  }
  return recent_.front().second;
}

Rollout::Rollout(Engine& engine, const Job& job, StateCache& states)
    : job_(job),
      world_(job.resume ? World(engine, states.get(*job.resume))
                        : World(engine, job.seed, job.sampling)) {
  world_.set_seed(job.seed);
  world_.set_sampling(job.sampling);
  if (job.prompt) prompt(engine, *job.prompt);
  if (job.noise) {
    noise_file_.emplace(*job.noise);
    noise_.resize(engine.model().frame_shape().size());
  }
}

StepRequest Rollout::request(int64_t frame) {
  if (noise_file_) noise_file_->read(static_cast<size_t>(frame) * noise_.size(), noise_);
  return {&world_, job_.actions->at(static_cast<uint64_t>(frame)), noise_};
}

// A clip at a time: all that fit the window in one pass, and then single frames.
void Rollout::prompt(Engine& engine, const std::filesystem::path& path) {
  const FrameShape shape = engine.model().frame_shape();
  const std::unique_ptr<io::PromptReader> reader = io::open_prompt(path, shape);
  std::vector<float> frame(shape.size());
  uint64_t index = 0;
  for (bool more = reader->next(frame); more && pending_signal() == 0;) {
    const auto capacity = static_cast<size_t>(world_.cache().clip_capacity());
    std::vector<float> clip;
    std::vector<Action> actions;
    for (; more && actions.size() < capacity; more = reader->next(frame)) {
      clip.insert(clip.end(), frame.begin(), frame.end());
      actions.push_back(job_.prompt_actions->at(index++));
    }
    engine.prompt(world_, clip, actions);
  }
}

// On the bits and without an early exit, so that it vectorises.
bool all_finite(std::span<const float> values) {
  constexpr uint32_t kExponent = 0x7F800000;
  uint32_t found = 0;
  for (const float value : values) {
    found |= static_cast<uint32_t>((std::bit_cast<uint32_t>(value) & kExponent) == kExponent);
  }
  return found == 0;
}

}  // namespace worldgen::apps
