#pragma once

#include <span>
#include <vector>

#include "core/quantize/moments.h"
#include "core/quantize/rounding.h"

namespace worldgen::quantize {

// Rounds a group's inputs one after another, and lets those still to come make up for the errors
// so far. With H = U·D·Uᵀ and U unit upper triangular, eᵀHe = Σₖ Dₖ (eₖ + Σⱼ₍ⱼ<ₖ₎ Uⱼₖ eⱼ)², and
// each code is the one that makes its own term least.
class FeedbackRounder {
 public:
  FeedbackRounder() = default;
  // For weights that have been multiplied by `input_scales`.
  FeedbackRounder(const Moments& moments, std::span<const float> input_scales);

  // Returns each output's eᵀHe.
  TileRow round(std::span<const TileRow> weights, const Grid& grid, std::span<TileRow> codes) const;
  // The same on the best of several grids for each output, as clipping its largest weights buys a
  // finer step for the rest.
  Grid round_with_clipping(std::span<const TileRow> weights, std::span<TileRow> codes) const;

 private:
  std::vector<size_t> order_;     // the strongest input first, which leaves most to make up for it
  std::vector<float> feedback_;   // Uᵀ, in that order
  std::vector<float> penalties_;  // D
};

}  // namespace worldgen::quantize
