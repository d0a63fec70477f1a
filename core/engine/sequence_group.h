#pragma once

#include <vector>

#include "core/engine/engine.h"

namespace worldgen {

// Sequences that share one batch, by world, then frame, then guidance. Its members must move
// without throwing, or a growing list of groups would copy them from under the sequences.
struct Engine::Group {
  ScheduleId schedule = 0;
  bool guided = false;
  int chunk = 1;  // each world has this many frames, which see one another; or else 1
  std::vector<size_t> requests = {};
  std::vector<SequenceStep> sequences = {};
  std::vector<std::vector<float>> inputs = {};    // that the sequences point to
  std::vector<std::vector<float>> samples = {};   // of each frame, if the worlds keep them
  std::vector<std::vector<float>> readings = {};  // of each world, if the model has a KeyMap
  std::vector<std::vector<float>> outcomes = {};  // of each world; see kOutcomeOutput

  StepBatch batch() const { return {schedule, sequences, guided, guided ? 1 : chunk}; }

  // Adds a world's `index`th frame from now, and returns its first sequence.
  SequenceStep& add(const World& world, int index, int together, Action action, const float* sample,
                    const float* fresh_noise = nullptr) {
    const Model& model = world.engine_->model();
    for (const auto& state : world.sequences_) {
      SequenceStep& step = sequences.emplace_back(state->step(index, together));
      step.action = action.id;
      step.seed = world.seed_;
      step.noise_index = world.steps_generated_ * model.chunk_size() + index;
      step.guidance = world.sampling_.guidance;
      step.inputs[kSampleInput] = {sample};
      step.inputs[kNoiseInput] = {fresh_noise};
      if (const ActionRange* range = model.action_range()) {
        step.inputs[kControlsInput] = {
            inputs.emplace_back(range->normalised(action.controls)).data()};
      } else if (model.takes_controls() && model.key_map() == nullptr) {
        step.inputs[kControlsInput] = {
            inputs.emplace_back(action.controls.values(model.button_count())).data()};
      }
      action = {};
    }
    return sequences[sequences.size() - world.sequences_.size()];
  }
};

}  // namespace worldgen
