#include "apps/runtime/rollout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "apps/runtime/runtime.h"
#include "core/base/error.h"
#include "core/base/pixels.h"

namespace worldgen::apps {
namespace {

// [frames, H, W, C] in memory, as display bytes or as floats.
template <typename Element>
class ArrayReader : public io::PromptReader {
 public:
  ArrayReader(std::span<const Element> elements, FrameShape shape) : rest_(elements) {
    if (!elements.empty() && elements.size() % shape.size() == 0) return;
    throw InputError(fmt::format("a prompt of {} bytes is not whole frames of {}x{}x{}",
                                 elements.size_bytes(), shape.height, shape.width, shape.channels));
  }

  bool next(std::span<float> frame) override {
    if (rest_.empty()) return false;
    if constexpr (std::is_same_v<Element, float>) {
      std::ranges::copy(rest_.first(frame.size()), frame.begin());
    } else {
      std::ranges::transform(rest_.first(frame.size()), frame.begin(), sample_from_byte);
    }
    rest_ = rest_.subspan(frame.size());
    return true;
  }

 private:
  std::span<const Element> rest_;
};

}  // namespace

std::optional<std::filesystem::path> action_file(const std::string& file_or_script,
                                                 const std::filesystem::path& folder) {
  std::error_code error;
  const std::filesystem::file_status status =
      std::filesystem::status(folder / file_or_script, error);
  if (!exists(status) || is_directory(status)) return std::nullopt;
  return folder / file_or_script;
}

std::optional<std::string> prompt_mismatch(const HostModel& model, int64_t frames,
                                           const io::ActionSequence& actions,
                                           const std::optional<std::filesystem::path>& file) {
  if (model.needs_picture()) {
    if (frames == 1) return std::nullopt;
    return fmt::format(
        "the prompt has {} frames, but this model starts from one picture, so only the last is "
        "used",
        frames);
  }
  const int each = model.frames_per_step();
  const auto steps = static_cast<uint64_t>((frames + each - 1) / each);
  if (actions.size() == steps || (actions.size() < steps && !file)) return std::nullopt;
  return fmt::format(
      "the prompt has {} frame{}{}, but {} has {} action{}; {}", frames, frames == 1 ? "" : "s",
      each == 1 ? "" : fmt::format(" ({} steps of {})", steps, each),
      file ? file->string() : "its script", actions.size(), actions.size() == 1 ? "" : "s",
      actions.size() < steps ? "the last is repeated" : "the rest are not used");
}

Rollout::Rollout(Runtime& runtime, const WorldSettings& settings)
    : runtime_(&runtime),
      world_(runtime.engine_, settings.seed, settings.sampling),
      commit_is_default_(settings.commit_is_default),
      pilot_(settings.pilot) {
  if (pilot_) world_.set_pilot(pilot_->pilot, settings.temperature);
}

Rollout::Rollout(Runtime& runtime, const WorldSettings& settings, const io::SavedState& saved)
    : runtime_(&runtime),
      world_(runtime.engine_, saved.world),
      commit_is_default_(settings.commit_is_default),
      pilot_(settings.pilot),
      frames_{saved.leftover_frames, {}} {
  // Any pilot sees the saved frames, but only the one that made the plan goes on with it.
  if (pilot_ && saved.world.pilot) {
    PilotState state = *saved.world.pilot;
    state.pilot = pilot_->pilot;
    if (saved.pilot_fingerprint != pilot_->fingerprint) state.plan.clear();
    world_.restore_pilot(state);
  }
  if (pilot_) world_.set_pilot(pilot_->pilot, settings.temperature);
  world_.set_seed(settings.seed);
  world_.set_sampling(settings.sampling);
  std::vector<uint8_t> leftover(frames_.values.size());
  std::ranges::transform(frames_.values, leftover.begin(), display_byte);
  frames_.pixels = PinnedBytes(std::move(leftover));
  last_step_.finite = std::ranges::all_of(frames_.values, [](float v) { return std::isfinite(v); });
}

Rollout::Rollout(const Rollout& other, World world)
    : runtime_(other.runtime_),
      world_(std::move(world)),
      commit_is_default_(other.commit_is_default_),
      pilot_(other.pilot_),
      frames_(other.frames_),
      last_step_(other.last_step_) {}

void Rollout::reset() {
  world_.reset();
  frames_ = {};
  last_step_ = {};
}

void Rollout::set_text(const std::string& text, const Warn& warn) {
  runtime_->engine_.set_text(world_, runtime_->embed(text, warn));
}

// A clip at a time: all that fit the window in one pass, and then single steps. Chunks wait for the
// last frame, as the first of them is the one that is short.
int64_t Rollout::prompt(io::PromptReader& frames, const io::ActionSequence& actions,
                        const std::function<bool(int64_t)>& go_on) {
  Engine& engine = runtime_->engine_;
  const size_t size = engine.model().sample_shape().size(), chunk = engine.model().chunk_size();
  std::vector<float> frame(engine.model().frame_shape().size()), samples;
  uint64_t step = 0;
  int64_t count = 0;
  if (runtime_->model().needs_picture()) {
    for (; frames.next(frame); ++count) {
      if (go_on && !go_on(count)) return count;
    }
    engine.set_picture(world_, frame);
    frames_ = {};
    return count;
  }
  const auto prefill = [&](std::span<const float> clip) {
    std::vector<Action> clip_actions((clip.size() / size + chunk - 1) / chunk);
    for (Action& action : clip_actions) action = actions.at(step++);
    engine.prefill(world_, clip, clip_actions);
  };
  for (bool more = frames.next(frame); more;) {
    if (go_on && !go_on(count)) return count;
    std::vector<float> video;
    for (int left = world_.next_prompt_frames(); left > 0; --left) {
      video.insert(video.end(), frame.begin(), frame.end());
      count += more ? 1 : 0;
      more = more && frames.next(frame);
    }
    const std::vector<float> sample = engine.encode(world_, video);
    samples.insert(samples.end(), sample.begin(), sample.end());
    if (chunk == 1 && (!more || samples.size() == world_.clip_capacity() * size))
      prefill(std::exchange(samples, {}));
  }
  for (std::span<const float> rest = samples; !rest.empty() && (!go_on || go_on(count));) {
    const size_t taken = (rest.size() - 1) % (chunk * size) + 1;
    prefill(rest.first(taken));
    rest = rest.subspan(taken);
  }
  return count;
}

int64_t Rollout::prompt(std::span<const uint8_t> pixels, const io::ActionSequence& actions) {
  ArrayReader reader(pixels, runtime_->model().frame_shape());
  return prompt(reader, actions);
}

void Rollout::prompt(std::span<const float> values, const io::ActionSequence& actions) {
  ArrayReader reader(values, runtime_->model().frame_shape());
  prompt(reader, actions);
}

std::optional<Rollout::Frame> Rollout::take_frame() {
  if (frames_.taken == pixels().size()) return std::nullopt;
  const size_t size = runtime_->model().frame_shape().size();
  const size_t first = std::exchange(frames_.taken, frames_.taken + size);
  const std::span<const float> values = frames_.values;
  return Frame{values.empty() ? values : values.subspan(first, size),
               std::span(pixels()).subspan(first, size)};
}

io::SavedState Rollout::save() const {
  const auto leftover =
      std::span(frames_.values).subspan(std::min(frames_.taken, frames_.values.size()));
  return {world_.save(), commit_is_default_, std::vector(leftover.begin(), leftover.end()),
          pilot_ ? pilot_->fingerprint : ""};
}

}  // namespace worldgen::apps
