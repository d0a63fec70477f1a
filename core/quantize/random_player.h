#pragma once

#include <cstdint>
#include <random>

#include "core/program/model.h"

namespace worldgen::quantize {

// Holds each of its random actions for a few steps, as people do.
class RandomPlayer {
 public:
  RandomPlayer(const Model& model, uint64_t seed) : model_(model), random_(seed) {}

  Action next();

 private:
  // The standard's distributions differ between libraries.
  int below(int count) { return static_cast<int>(random_() % static_cast<uint64_t>(count)); }
  Controls random_controls();
  RawReading random_vector(const ActionRange& range);

  const Model& model_;
  std::mt19937_64 random_;
  Action held_;
  int steps_left_ = 0;
};

}  // namespace worldgen::quantize
