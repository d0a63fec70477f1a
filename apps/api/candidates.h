#pragma once

#include "apps/api/api_world.h"

namespace worldgen::apps {

// Sequences of moves to try from one world, each on a fork of its own, as a planner does.
class Candidates {
 public:
  // `moves` is [candidates][horizon]. See ApiWorld::forks() for `seeds`. The world must outlive it.
  Candidates(const ApiWorld& world, std::vector<std::vector<Move>> moves,
             std::vector<uint64_t> seeds = {});

  size_t count() const { return moves_.size(); }
  size_t horizon() const { return moves_.front().size(); }
  size_t frames() const { return first_frame(horizon()); }  // of each

  // `out` is [candidates, frames, H, W, C], or empty. It returns [candidates, horizon] outcomes, if
  // the model has a reward head. Only as many forks exist at a time as make a good batch.
  std::vector<Outcome> run(const FrameBuffers& out, const Interruption& interruption = {}) const;

 private:
  size_t first_frame(size_t step) const;
  size_t batch_size() const;

  const ApiWorld& world_;
  std::vector<std::vector<Move>> moves_;
  std::vector<uint64_t> seeds_;
};

}  // namespace worldgen::apps
