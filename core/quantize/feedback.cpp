#include "core/quantize/feedback.h"

#include <algorithm>
#include <numeric>

namespace worldgen::quantize {

FeedbackRounder::FeedbackRounder(const Moments& moments, std::span<const float> input_scales)
    : order_(moments.size), feedback_(moments.values.size()), penalties_(moments.size) {
  const size_t size = moments.size;
  const auto scaled = [&](size_t i, size_t j) {
    return moments.at(i, j) / input_scales[i] / input_scales[j];
  };
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, {}, [&](size_t i) { return std::pair(-scaled(i, i), i); });

  Moments rest = moments;  // only the lower triangle is used
  for (size_t i = 0; i < size; ++i) {
    for (size_t j = 0; j <= i; ++j) rest.at(i, j) = scaled(order_[i], order_[j]);
  }
  for (size_t k = size; k-- > 0;) {
    penalties_[k] = static_cast<float>(rest.at(k, k));
    for (size_t i = 0; i < k; ++i) {
      const double factor = rest.at(k, i) / rest.at(k, k);
      feedback_[k * size + i] = static_cast<float>(factor);
      for (size_t j = 0; j <= i; ++j) rest.at(i, j) -= factor * rest.at(k, j);
    }
  }
}

TileRow FeedbackRounder::round(std::span<const TileRow> weights, const Grid& grid,
                               std::span<TileRow> codes) const {
  const size_t size = order_.size();
  std::vector<TileRow> errors(size);
  TileRow loss = {};
  for (size_t k = 0; k < size; ++k) {
    const TileRow& weight = weights[order_[k]];
    TileRow target = weight;
    for (size_t j = 0; j < k; ++j) {
      const float factor = feedback_[k * size + j];
      for (size_t i = 0; i < kTileOutputs; ++i) target[i] += factor * errors[j][i];
    }
    const TileRow code = codes[order_[k]] = grid.nearest_codes(target);
    const float penalty = penalties_[k];
    for (size_t i = 0; i < kTileOutputs; ++i) {
      const float rounded = (code[i] - grid.zeros[i]) * grid.scales[i];
      errors[k][i] = weight[i] - rounded;
      loss[i] += penalty * (target[i] - rounded) * (target[i] - rounded);
    }
  }
  return loss;
}

Grid FeedbackRounder::round_with_clipping(std::span<const TileRow> weights,
                                          std::span<TileRow> codes) const {
  Grid best = Grid::fit(weights);
  TileRow least = round(weights, best, codes);
  for (const float reach : {0.96F, 0.92F, 0.88F, 0.84F, 0.8F}) {
    const Grid grid = Grid::fit(weights, reach);
    const TileRow loss = round(weights, grid, codes);
    for (size_t i = 0; i < kTileOutputs; ++i) {
      if (loss[i] >= least[i]) continue;
      least[i] = loss[i];
      best.scales[i] = grid.scales[i];
      best.zeros[i] = grid.zeros[i];
    }
  }
  round(weights, best, codes);
  return best;
}

}  // namespace worldgen::quantize
