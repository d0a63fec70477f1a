// The Tile of ring_walk.cuh for a ring in fp8.

#include "gpu/kernels/attention/fp8_softmax.cuh"
#include "gpu/kernels/attention/warp/ring_walk.cuh"

namespace worldgen::gpu {
namespace {

// products[16, 2 · kCount] += left · rightᵀ, from the operand's row `first` on.
template <int kCount>
__device__ void multiply(float* products, const uint32_t* words, const Operand& operand,
                         int first) {
  const uint32_t left[4] = {words[0], words[1], words[2], words[3]};
#pragma unroll
  for (int i = 0; i < kCount; i += 8) {
    uint32_t right[4];
    load_matrices(right, right_rows(operand, first + 2 * i));
    warp_fp8_mma(&products[i], left, right[0], right[1]);
    warp_fp8_mma(&products[i + 4], left, right[2], right[3]);
  }
}

// A warp's 16 queries. Its last four sums are those of a column of ones.
template <int kSize>
struct Fp8Tile {
  static constexpr int kHeadSize = kSize, kRows = 16, kKeyBytes = kSize;
  static constexpr int kPanels = 1, kChunkKeys = kWideChunkKeys;
  static constexpr bool kMayEndEarly = false;
  uint32_t queries[kSize / 8];
  float sums[kSize / 2 + 4] = {};
  Fp8Softmax softmax;

  __device__ void load(const RingPlan& job, const BlockQueries& block, int row) {
    load_fp8_queries(queries, job, block, row);
  }

  template <int kKeys>
  __device__ void add(uint32_t stage, int first_key, int keys) {
    float scores[kKeys / 2] = {};
#pragma unroll
    for (int step = 0; step < kSize / 32; ++step)
      multiply<kKeys / 2>(scores, &queries[4 * step], fp8_keys(stage, kSize, step), first_key);
    uint32_t codes[kKeys / 4], weights[kKeys / 8];
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;"
          : "=r"(codes[i])
          : "f"(scores[2 * i + 1]), "f"(scores[2 * i]));
    }
    softmax.encode(codes, keys);
    softmax.pack(codes, weights);

    float products[kSize / 2 + 4] = {};
#pragma unroll
    for (int step = 0; step < kKeys / 32; ++step) {
      const uint32_t* own = &weights[4 * step];
      multiply<kSize / 2>(products, own,
                          fp8_values(stage + kChunkKeys * kSize, first_key / 32 + step), 0);
      warp_fp8_mma(&products[kSize / 2], {own[0], own[1], own[2], own[3]}, kFourFp8Ones,
                   kFourFp8Ones);
    }
    softmax.add(sums, products);
  }

  __device__ void store(const Results<kSize>& results, int row) const {
    softmax.store(results, row, sums);
  }
};

}  // namespace

void launch_fp8_attention(Stream& stream, const AttentionJob& job) {
  launch_for_head_size<Fp8Tile>(stream, job);
}

}  // namespace worldgen::gpu
