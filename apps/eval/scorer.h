#pragma once

#include <cstddef>
#include <string>

#include "apps/eval/clips.h"
#include "apps/eval/scores.h"
#include "apps/eval/strip.h"
#include "apps/runtime/runtime.h"

namespace worldgen::apps {

// A model on its device, with the settings of its first clip's world.
struct Contestant {
  std::string name;
  Runtime& runtime;
  WorldSettings world;
};

struct ScoringTask {
  const EvalOptions& options;
  const ClipSet& clips;
  const ActionShuffle& shuffle;
  const Contestant& model;
  const Contestant* reference = nullptr;
  Strip* strip = nullptr;  // it gets the true frames and the model's
};

// Runs the clips through one model, a batch at a time. The batch's size does not change the result.
ModelScores score_model(const ScoringTask& task);

}  // namespace worldgen::apps
