#include "apps/eval/scorer.h"

#include <fmt/format.h>

#include <algorithm>

#include "apps/eval/prediction.h"
#include "apps/jobs/batch_size.h"
#include "core/base/error.h"
#include "core/cpu/runtime/host.h"
#include "core/cpu/runtime/thread_pool.h"

namespace worldgen::apps {
namespace {

// One clip of a batch.
struct Slot {
  int64_t clip = 0;
  std::vector<ClipReader::Frame> frames;  // the last of the context, and then the future
  std::optional<Prediction> model, shuffled, reference;
  std::optional<Prediction> follower;  // the model, with the reference's past
  ClipScores of_model, of_shuffled, of_copy, of_reference, of_follower;
};

using Role = std::optional<Prediction> Slot::*;

WorldSettings world_for(const Contestant& contestant, int64_t clip) {
  WorldSettings world = contestant.world;
  world.seed += clip;
  return world;
}

class Scorer : ScoringTask {
 public:
  explicit Scorer(const ScoringTask& task)
      : ScoringTask(task),
        shape_(model.runtime.model().frame_shape()),
        reader_(clips, model.runtime.model(), options.fit),
        pool_(options.device.threads.value_or(static_cast<int>(cpu::usable_cores()))) {}

  ModelScores run() {
    scores_.name = model.name;
    const int64_t batch = choose_batch(), horizon = clips.options().horizon;
    note(options.console, fmt::format("{}: scoring {}, {} at a time", model.name,
                                      counted(clips.size(), "clip"), batch));
    Progress progress(options.console, clips.size() * horizon);
    for (int64_t first = 0; first < clips.size(); first += batch) {
      slots_.clear();
      slots_.resize(std::min(batch, clips.size() - first));
      for (int64_t i = 0; i < std::ssize(slots_); ++i) start(slots_[i], first + i);
      while (!slots_.front().model->is_over()) {
        step();
        progress.update(first * horizon + std::ssize(slots_) * slots_.front().model->end());
      }
      for (const Slot& slot : slots_) collect(slot);
    }
    return scores_;
  }

 private:
  int64_t choose_batch() const {
    const size_t worlds = 1 + (shuffle.is_possible() ? 1 : 0) + (reference != nullptr ? 2 : 0);
    const size_t clip_bytes = sizeof(float) * (clips.options().length() * shape_.size() +
                                               worlds * model.runtime.model().step_size());
    const size_t room = cpu::available_memory() / 2;
    if (clip_bytes > room) {
      throw InputError(
          fmt::format("one clip of {} frames takes {:.1f} GB, which is more than half of the free "
                      "memory; lower --context or --horizon",
                      clips.options().length(), static_cast<double>(clip_bytes) / 1e9));
    }
    const bool guided = model.world.sampling.guided() ||
                        (reference != nullptr && reference->world.sampling.guided());
    const size_t wanted = options.batch ? static_cast<size_t>(*options.batch)
                                        : useful_batch(model.runtime, pool_.threads()) /
                                              (shuffle.is_possible() ? 2 : 1);
    const size_t most =
        std::min({wanted, model.runtime.worlds_that_fit(guided) / worlds, room / 2 / clip_bytes});
    return std::clamp<int64_t>(static_cast<int64_t>(most), 1, clips.size());
  }

  void start(Slot& slot, int64_t clip) {
    slot.clip = clip;
    slot.frames = reader_.frames(clip);
    const std::vector<Action> actions = reader_.actions(clip);
    const auto context = std::span(slot.frames).first(clips.options().context);
    slot.model.emplace(model.runtime, world_for(model, clip), options.text, context, actions);
    if (reference != nullptr) {
      slot.reference.emplace(reference->runtime, world_for(*reference, clip), options.text, context,
                             actions);
    }
    if (shuffle.is_possible()) {
      std::vector<Action> others = shuffle.shuffled(clip, actions);
      scores_.clips_with_other_actions += others != actions ? 1 : 0;
      slot.shuffled.emplace(*slot.model, std::move(others));  // the context is read only once
    }
    slot.frames.erase(slot.frames.begin(), slot.frames.begin() + std::ssize(context) - 1);
    for (int frame = 0; strip != nullptr && frame < std::ssize(slot.frames); ++frame) {
      strip->add_truth(clip, frame, *slot.frames[frame], shape_);
    }
  }

  void step() {
    if (reference != nullptr) {
      for (Slot& slot : slots_)
        slot.follower.emplace(*slot.reference, model.runtime, world_for(model, slot.clip));
      step(*reference, {&Slot::reference});
    }
    step(model, {&Slot::model, &Slot::shuffled, &Slot::follower});
    pool_.for_each(slots_.size(), [this](size_t i) { score(slots_[i]); });
    for (const Slot& slot : slots_) {
      for (int h = slot.model->first(); strip != nullptr && h < slot.model->end(); ++h)
        strip->add_prediction(slot.clip, h + 1, slot.model->frame(h), shape_);
    }
  }

  void step(const Contestant& contestant, std::initializer_list<Role> roles) {
    std::vector<Prediction*> batch;
    std::vector<int64_t> batch_clips;
    for (Slot& slot : slots_) {
      for (const Role role : roles) {
        if (!(slot.*role)) continue;
        batch.push_back(&*(slot.*role));
        batch_clips.push_back(slot.clip);
      }
    }
    Prediction::step(contestant.runtime, batch);
    const auto spoiled = std::ranges::find_if_not(batch, &Prediction::is_finite);
    if (spoiled == batch.end()) return;
    const ClipSet::Place place = clips.place(batch_clips[spoiled - batch.begin()]);
    throw std::runtime_error(
        fmt::format("{} gave NaN or infinite values in the clip from frame {} of {}; check the "
                    "weights and the guidance",
                    contestant.name, place.first, place.recording->path.string()));
  }

  // On any thread.
  void score(Slot& slot) const {
    for (int h = slot.model->first(); h < slot.model->end(); ++h) {
      const std::span<const float> truth = *slot.frames[h + 1];
      slot.of_model.push_back(compare_frames(slot.model->frame(h), truth, shape_));
      slot.of_copy.push_back(compare_frames(*slot.frames.front(), truth, shape_));
      if (slot.shuffled)
        slot.of_shuffled.push_back(compare_frames(slot.shuffled->frame(h), truth, shape_));
      if (!slot.reference) continue;
      const std::span<const float> expected = slot.reference->frame(h);
      slot.of_reference.push_back(compare_frames(expected, truth, shape_));
      slot.of_follower.push_back(compare_frames(slot.follower->frame(h), expected, shape_));
    }
  }

  void collect(const Slot& slot) {
    scores_.model.add(slot.of_model);
    scores_.shuffled_actions.add(slot.of_shuffled);
    scores_.copy_last.add(slot.of_copy);
    scores_.reference.add(slot.of_reference);
    scores_.against_reference.add(slot.of_follower);
    scores_.over_shuffled_actions.add(slot.of_model, &slot.of_shuffled);
    scores_.over_copy_last.add(slot.of_model, &slot.of_copy);
  }

  FrameShape shape_;
  ClipReader reader_;
  cpu::ThreadPool pool_;
  std::vector<Slot> slots_;
  ModelScores scores_;
};

}  // namespace

ModelScores score_model(const ScoringTask& task) { return Scorer(task).run(); }

}  // namespace worldgen::apps
