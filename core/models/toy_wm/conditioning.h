#pragma once

#include <vector>

#include "core/models/toy_wm/spec.h"
#include "core/program/operations.h"

namespace worldgen::toy_wm {

// The steps + 1 noise levels from 1 to 0, bit for bit as the original computes them.
std::vector<float> noise_levels(int steps);

// The row of the time embedding for a noise level.
int time_index(const Spec& spec, float level);

// adaLN depends on the noise level and the action alone, so it is tabulated once a schedule
// and its weights stay out of the passes.
class Conditioning {
 public:
  Conditioning(Tensor time_embedding, Dense time_mixer, Tensor action_embedding);

  // Appends a projection's outputs to a row of the table and returns where they start.
  int add_projection(Dense projection);
  int add_constant(float value, int count);  // likewise, for what nothing modulates
  // Folds a norm's weight and bias, and the 1 of (1 + scale), into the row.
  void fold(const AdaLn& norm, std::vector<float> weight, std::vector<float> bias);

  int width() const { return width_; }
  std::vector<float> table(int time_row) const;  // [actions, width]

 private:
  struct Fold {
    AdaLn norm;
    std::vector<float> weight, bias;
  };

  Tensor time_embedding_;
  Dense time_mixer_;
  Tensor action_embedding_;
  std::vector<Dense> projections_;
  std::vector<Fold> folds_;
  int width_ = 0;
};

}  // namespace worldgen::toy_wm
