#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

#include "core/base/controls.h"

namespace worldgen {

constexpr int kMaxActionDim = 256;

// For a model whose action is a vector of numbers: the bounds of each. It is empty for any other.
struct ActionRange {
  std::vector<float> low = {}, high = {};

  int size() const { return static_cast<int>(low.size()); }
  bool empty() const { return low.empty(); }

  // The action's numbers. One that gives none has zeros.
  std::vector<float> numbers(const Controls& controls) const {
    return controls.raw.numbers() != nullptr ? *controls.raw.numbers()
                                             : std::vector<float>(low.size());
  }

  bool contains(const Controls& controls) const {
    const std::vector<float>* given = controls.raw.numbers();
    return given == nullptr || (std::ranges::equal(low, *given, std::less_equal()) &&
                                std::ranges::equal(*given, high, std::less_equal()));
  }

  // What the network reads: each number clamped to its bounds, which become −1 and 1.
  std::vector<float> normalised(const Controls& controls) const {
    std::vector<float> values = numbers(controls);
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = std::clamp(2 * (values[i] - low[i]) / (high[i] - low[i]) - 1, -1.0F, 1.0F);
    }
    return values;
  }
};

}  // namespace worldgen
