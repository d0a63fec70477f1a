#include "apps/rollout.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "apps/process.h"
#include "core/pixels.h"
#include "io/input/prompt.h"

namespace worldgen::apps {
namespace {

// On the bits and without an early exit, so that it vectorises.
bool are_finite(std::span<const float> values) {
  constexpr uint32_t kExponent = 0x7F800000;
  uint32_t found = 0;
  for (const float value : values) {
    found |= static_cast<uint32_t>((std::bit_cast<uint32_t>(value) & kExponent) == kExponent);
  }
  return found == 0;
}

}  // namespace

const io::SavedState& StateCache::get(const std::filesystem::path& path) {
  constexpr size_t kKept = 4;
  const auto known = std::ranges::find(recent_, path, &decltype(recent_)::value_type::first);
  if (known != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, known);
  } else {
    if (recent_.size() == kKept) recent_.pop_back();
    recent_.emplace_front(path, io::read_state(path, model_));
  }
  return recent_.front().second;
}

Rollout::Rollout(Engine& engine, const Job& job, StateCache& states)
    : job_(job),
      world_(job.resume ? World(engine, states.get(*job.resume).world)
                        : World(engine, job.seed, job.sampling)),
      writes_values_(std::ranges::any_of(job.outputs, [](const io::OutputSpec& output) {
        return io::format_of(output.path) == io::Format::kNpy;
      })) {
  if (job.resume) leftover_ = states.get(*job.resume).leftover_frames;
  world_.set_seed(job.seed);
  world_.set_sampling(job.sampling);
  if (job.prompt) prompt(engine, *job.prompt);
  if (job.noise) {
    noise_file_.emplace(*job.noise);
    noise_.resize(engine.model().sample_shape().size());
  }
}

StepRequest Rollout::request(int64_t frame) {
  const auto step = static_cast<uint64_t>(job_.steps_for(frame));
  if (noise_file_) noise_file_->read(step * noise_.size(), noise_);
  const bool keeps_leftover = job_.save_state && frame + job_.frames_per_step > job_.frames;
  return {&world_, job_.actions->at(step), noise_, writes_values_ || keeps_leftover};
}

void Rollout::replay(const std::function<void(const FrameView&)>& take) {
  if (leftover_.empty()) return;
  const std::vector<float> frames = std::exchange(leftover_, {});
  std::vector<uint8_t> pixels(frames.size() / static_cast<size_t>(job_.resumed_frames));
  for (size_t first = 0; first < frames.size(); first += pixels.size()) {
    const std::span values(&frames[first], pixels.size());
    std::ranges::transform(values, pixels.begin(), display_byte);
    take({values, pixels});
  }
}

void Rollout::keep(const FrameView& frame) {
  if (job_.save_state) leftover_.insert(leftover_.end(), frame.values.begin(), frame.values.end());
}

// A clip at a time: all that fit the window in one pass, and then single steps. The last frame is
// repeated to fill its step.
void Rollout::prompt(Engine& engine, const std::filesystem::path& path) {
  const FrameShape shape = engine.model().frame_shape();
  const std::unique_ptr<io::PromptReader> reader = io::open_prompt(path, shape);
  std::vector<float> frame(shape.size());
  uint64_t index = 0;
  for (bool more = reader->next(frame); more && pending_signal() == 0;) {
    const auto capacity = static_cast<size_t>(world_.cache().clip_capacity());
    std::vector<float> clip;
    std::vector<Action> actions;
    while (more && actions.size() < capacity) {
      for (int i = 0; i < job_.frames_per_step; ++i) {
        clip.insert(clip.end(), frame.begin(), frame.end());
        more = more && reader->next(frame);
      }
      actions.push_back(job_.prompt_actions->at(index++));
    }
    engine.prompt(world_, clip, actions);
  }
}

// A decoder's clamps would hide an infinite latent.
bool all_finite(const FrameView& frame) {
  return !frame.spoiled && are_finite(frame.values) && are_finite(frame.latent);
}

}  // namespace worldgen::apps
