#pragma once

// How many of each a sequence can have. Kernels take them as fixed arrays.

namespace worldgen {

constexpr int kMaxRings = 2;
constexpr int kMaxInputs = 5;
constexpr int kMaxOutputs = 3;

}  // namespace worldgen
