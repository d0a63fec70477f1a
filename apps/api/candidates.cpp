#include "apps/api/candidates.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/base/error.h"
#include "core/cpu/runtime/host.h"

namespace worldgen::apps {

Candidates::Candidates(const ApiWorld& world, std::vector<std::vector<Move>> moves,
                       std::vector<uint64_t> seeds)
    : world_(world), moves_(std::move(moves)), seeds_(std::move(seeds)) {
  if (moves_.empty() || horizon() == 0) {
    throw InputError("a rollout needs at least one candidate, with at least one action");
  }
  if (!seeds_.empty() && seeds_.size() != count()) {
    throw InputError(fmt::format("there are {} seeds for {} candidates", seeds_.size(), count()));
  }
  for (size_t i = 0; i < count(); ++i) {
    if (moves_[i].size() != horizon()) {
      throw InputError(fmt::format("candidate {} has {} actions, but candidate 0 has {}", i,
                                   moves_[i].size(), horizon()));
    }
    for (size_t step = 0; step < horizon(); ++step) {
      const auto frames = static_cast<int>(first_frame(step + 1) - first_frame(step));
      world.engine().check(moves_[i][step], world.rollout(), frames);
    }
  }
}

size_t Candidates::first_frame(size_t step) const {
  if (step == 0) return 0;
  return world_.rollout().next_step_frames() +
         (step - 1) * world_.engine().model().frames_per_step();
}

// The CPU runs a world on each thread, and gains nothing from more.
size_t Candidates::batch_size() const {
  constexpr size_t kMostOnGpu = 1024;
  const Runtime& runtime = world_.engine().runtime();
  const size_t useful = runtime.is_cpu() ? cpu::usable_cores() : kMostOnGpu;
  const size_t fit = runtime.worlds_that_fit(world_.rollout().sampling().guided());
  return std::max<size_t>(std::min(useful, fit), 1);
}

std::vector<Outcome> Candidates::run(const FrameBuffers& out,
                                     const Interruption& interruption) const {
  ApiEngine& engine = world_.engine();
  const size_t size = engine.model().frame_shape().size(), batch = batch_size();
  std::vector<Outcome> outcomes(engine.model().model()->has_reward_head() ? count() * horizon()
                                                                          : 0);
  for (size_t first = 0; first < count(); first += batch) {
    std::vector<Rollout> forks;
    for (size_t i = first; i < std::min(first + batch, count()); ++i) {
      forks.push_back(world_.rollout().fork());
      if (!seeds_.empty()) forks.back().set_seed(seeds_[i]);
    }
    std::vector<RolloutStep> steps(forks.size());
    for (size_t step = 0; step < horizon(); ++step) {
      if (interruption) interruption();
      for (size_t i = 0; i < forks.size(); ++i) {
        const Move& move = moves_[first + i][step];
        const size_t frame = (first + i) * frames() + first_frame(step);
        steps[i] = {.rollout = &forks[i],
                    .action = move.action,
                    .piloted = move.piloted,
                    .into = part_of(out, frame * size, forks[i].next_step_frames() * size),
                    .frame_actions = move.frame_actions};
      }
      engine.step(steps);
      for (size_t i = 0; i < forks.size() && !outcomes.empty(); ++i) {
        outcomes[(first + i) * horizon() + step] = forks[i].outcome().value();
      }
    }
  }
  return outcomes;
}

}  // namespace worldgen::apps
