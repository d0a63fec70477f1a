#include "core/models/toy_wm/conditioning.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

namespace worldgen::toy_wm {
namespace {

// Independent partial sums let the compiler vectorise without reordering anything.
float dot(std::span<const float> a, std::span<const float> b) {
  std::array<float, 16> sums{};
  size_t i = 0;
  for (; i + sums.size() <= a.size(); i += sums.size()) {
    for (size_t j = 0; j < sums.size(); ++j) sums[j] += a[i + j] * b[i + j];
  }
  float total = std::accumulate(sums.begin(), sums.end(), 0.0F);
  for (; i < a.size(); ++i) total += a[i] * b[i];
  return total;
}

// Applies `dense` to each row of `inputs`; output rows are `stride` apart.
void project(const Dense& dense, std::span<const float> inputs, float* outputs, size_t stride) {
  std::vector<float> weights(static_cast<size_t>(dense.inputs()));
  for (size_t output = 0; output < dense.bias.size(); ++output) {
    dense.weight.read_floats(output * weights.size(), weights);
    for (size_t row = 0; row < inputs.size() / weights.size(); ++row) {
      outputs[row * stride + output] =
          dot(weights, inputs.subspan(row * weights.size())) + dense.bias[output];
    }
  }
}

}  // namespace

std::vector<float> noise_levels(int steps) {
  // torch.linspace counts from the nearer end, with one rounding.
  const double spacing = 1.0F / static_cast<float>(steps);
  std::vector<float> levels;
  for (int i = 0; i <= steps; ++i) {
    const double done = i < (steps + 1) / 2 ? i * spacing : 1 - (steps - i) * spacing;
    const float left = 1 - static_cast<float>(done);
    levels.push_back(3 * left / (2 * left + 1));
  }
  return levels;
}

int time_index(const Spec& spec, float level) {
  const int last = spec.time_steps - 1;
  const int scale = spec.generation == Generation::kDit ? last : spec.time_steps;
  return std::min(static_cast<int>(level * static_cast<float>(scale)), last);
}

Conditioning::Conditioning(Tensor time_embedding, Dense time_mixer, Tensor action_embedding)
    : time_embedding_(std::move(time_embedding)),
      time_mixer_(std::move(time_mixer)),
      action_embedding_(std::move(action_embedding)) {}

int Conditioning::add_projection(Dense projection) {
  const int start = std::exchange(width_, width_ + projection.outputs());
  projections_.push_back(std::move(projection));
  return start;
}

int Conditioning::add_constant(float value, int count) {
  const int features = time_mixer_.inputs();
  return add_projection(
      {{{count, features}, std::vector<float>(static_cast<size_t>(count) * features)},
       std::vector<float>(count, value)});
}

void Conditioning::fold(const AdaLn& norm, std::vector<float> weight, std::vector<float> bias) {
  folds_.push_back({norm, std::move(weight), std::move(bias)});
}

std::vector<float> Conditioning::table(int time_row) const {
  const auto features = static_cast<size_t>(time_mixer_.inputs());
  std::vector<float> embedded(features);
  time_embedding_.read_floats(static_cast<size_t>(time_row) * features, embedded);
  std::vector<float> mixed(features);
  project(time_mixer_, embedded, mixed.data(), features);

  std::vector<float> conditions = action_embedding_.floats();
  for (size_t i = 0; i < conditions.size(); ++i) {
    const float sum = conditions[i] + mixed[i % features];
    conditions[i] = sum / (1 + std::exp(-sum));
  }

  const auto stride = static_cast<size_t>(width_);
  std::vector<float> rows(conditions.size() / features * stride);
  float* column = rows.data();
  for (const Dense& projection : projections_) {
    project(projection, conditions, column, stride);
    column += projection.outputs();
  }
  for (size_t row = 0; row < rows.size(); row += stride) {
    for (const auto& [norm, weight, bias] : folds_) {
      float* scale = &rows[row] + norm.scale;
      float* shift = &rows[row] + norm.shift;
      for (size_t i = 0; i < features; ++i) {
        shift[i] += bias[i] * (1 + scale[i]);
        scale[i] = weight[i] * (1 + scale[i]);
      }
    }
  }
  return rows;
}

}  // namespace worldgen::toy_wm
