#pragma once

// For kernels in which a warp takes a row. Thousands of rows are then in flight at once.

#include "gpu/kernels/common/primitives.cuh"

namespace worldgen::gpu {

constexpr int kWarpRows = 4;  // of a block

// A row in a warp's registers. A lane's octets lie kStride features apart.
struct WarpRow {
  static constexpr int kOctets = 6, kStride = 8 * 32, kMostFeatures = kOctets * kStride;
  Octet octets[kOctets];
  int features;  // a multiple of 8

  __device__ static int column(int octet) { return threadIdx.x % 32 * 8 + octet * kStride; }

  // No load is conditional, so that none waits for another.
  template <typename Load>
  __device__ WarpRow(int count, const Load& load) : features(count) {
#pragma unroll
    for (int i = 0; i < kOctets; ++i) octets[i] = load(min(column(i), features - 8));
  }

  template <typename Use>
  __device__ void for_each(const Use& use) {
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      if (column(i) < features) use(column(i), octets[i]);
    }
  }

  __device__ float sum() { return sum_across<32>(own_moments().x); }
  __device__ float squares() { return sum_across<32>(own_moments().y); }

 private:
  __device__ float2 own_moments() {
    float2 moments{};
    for_each(
        [&](int /*column*/, const Octet& values) { values.add_moments(moments.x, moments.y); });
    return moments;
  }
};

}  // namespace worldgen::gpu
