#include "apps/rollout.h"

#include <algorithm>
#include <utility>

#include "apps/process.h"
#include "core/pixels.h"

namespace worldgen::apps {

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
  if (job.prompt) {
    prompt_with_frames(engine, world_, *io::open_prompt(*job.prompt, engine.model().frame_shape()),
                       *job.prompt_actions, [] { return pending_signal() != 0; });
  }
  if (!job.start_picture.empty()) prompt_with_picture(engine, world_, job.start_picture);
  if (job.noise) {
    noise_file_.emplace(*job.noise);
    noise_.resize(engine.model().sample_shape().size());
  }
}

StepRequest Rollout::request(int64_t frame) {
  const auto step = static_cast<uint64_t>(job_.steps_for(frame));
  for (const io::SamplingChange& change :
       std::span(job_.sampling_changes).subspan(sampling_changes_made_)) {
    if (static_cast<uint64_t>(change.step) > step) break;
    world_.set_sampling(change.sampling);
    ++sampling_changes_made_;
  }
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

}  // namespace worldgen::apps
