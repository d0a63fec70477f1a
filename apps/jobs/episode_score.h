#pragma once

#include <cstdint>

#include "apps/terminal/json.h"
#include "core/program/model.h"

namespace worldgen::apps {

// What a reward head has said since a start. Steps after the episode's end earn nothing.
struct EpisodeScore {
  double total_reward = 0;
  int64_t steps = 0;  // up to the one that ended it, which counts
  bool terminated = false;

  void add(const Outcome& outcome) {
    if (terminated) return;
    total_reward += outcome.reward;
    ++steps;
    terminated = outcome.terminated();
  }

  Json json() const;
};

}  // namespace worldgen::apps
