#pragma once

// Softmax for attention in fp8, without exponentials, which would otherwise be the limit.
//
// An e4m3 code is close to 8 times its value's logarithm. So queries are scaled to make scores
// count in eighths of an octave, and a score's distance below its chunk's highest is its weight's
// distance below the largest code. That errs by 3% at most, beside the 4% of rounding. A column of
// ones among the values sums the same weights, so they still average exactly.
//
// Each chunk's products start from zero and are added up in fp32, as Hopper's fp8 sums are short.

#include <cuda_fp16.h>

#include "gpu/kernels/attention/ring_blocks.cuh"

namespace worldgen::gpu {

constexpr float kCodesAnOctave = 8;
constexpr uint32_t kFourFp8Ones = 0x38383838;

// 32 of the features of keys, or 32 of the tokens of values, in a chunk that lies as in the ring.
__device__ inline Operand fp8_keys(uint32_t chunk, int head_size, int step) {
  return {chunk + 256 * step, 0, 8U * head_size, 128};
}
__device__ inline Operand fp8_values(uint32_t chunk, int step) {
  return {chunk + 256 * step, 0, 8 * kWideChunkKeys, 128};
}

// As load_queries().
template <int kCount>
__device__ void load_fp8_queries(uint32_t (&queries)[kCount], const RingPlan& job,
                                 const BlockQueries& block, int row) {
  const float scale = job.layer.logit_scale * kCodesAnOctave;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const uint2 four = *reinterpret_cast<const uint2*>(
        job.queries.at(min(row + i % 2 * 8, block.end_row - 1),
                       block.head * 8 * kCount + i / 2 * 16 + threadIdx.x % 4 * 4));
    queries[i] = pack_fp8((Octet::unpack({four.x, four.y, 0, 0}) * scale).v);
  }
}

__device__ inline uint32_t larger_halves(uint32_t a, uint32_t b) {
  uint32_t result;
  asm("max.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  return result;
}

// A thread's scores are pairs of fp16: [8 keys][its two rows].
struct Fp8Softmax {
  static constexpr float kLowest = -1e4F;  // in octaves, below any score
  static constexpr float kSlack = 32;      // see OnlineSoftmax
  float tops[2] = {kLowest, kLowest};      // of the chunk that was last turned into codes
  float weighted[2] = {kLowest, kLowest};  // and of the one that was last packed
  float shifts[2] = {kLowest, kLowest};

  // Turns the scores of a chunk's first `keys` keys into codes, and the others into zeros.
  template <int kCount>
  __device__ void encode(uint32_t (&scores)[kCount], int keys) {
    if (keys < 4 * kCount) {
      constexpr uint32_t kMinusInfinities = 0xFC00FC00;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const int left = keys - (i / 2 * 8 + static_cast<int>(threadIdx.x % 4 * 2));
        scores[i] = left > 1    ? scores[i]
                    : left == 1 ? __byte_perm(scores[i], kMinusInfinities, 0x5410)
                                : kMinusInfinities;
      }
    }
    uint32_t highest[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < kCount; ++i) highest[i % 4] = larger_halves(highest[i % 4], scores[i]);
    const uint32_t upper = larger_halves(highest[0], highest[2]);
    const uint32_t lower = larger_halves(highest[1], highest[3]);
    uint32_t both =
        larger_halves(__byte_perm(upper, lower, 0x5410), __byte_perm(upper, lower, 0x7632));
    both = larger_halves(both, __shfl_xor_sync(kWholeWarp, both, 1));
    both = larger_halves(both, __shfl_xor_sync(kWholeWarp, both, 2));
    const uint32_t top[2] = {__byte_perm(both, 0, 0x1010), __byte_perm(both, 0, 0x3232)};
    // The bits of a subnormal fp16 count its least steps, and 126 is the code of kLargestFp8.
    constexpr uint32_t kLeastSteps = 0x00010001, kLargestCodes = 0x007E007E;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      asm("{.reg .b32 below; sub.rn.f16x2 below, %0, %1; fma.rn.relu.f16x2 %0, below, %2, %3;}"
          : "+r"(scores[i])
          : "r"(top[i % 2]), "r"(kLeastSteps), "r"(kLargestCodes));
    }
#pragma unroll
    for (int row = 0; row < 2; ++row)
      tops[row] = __half2float(__ushort_as_half(top[row])) * (1 / kCodesAnOctave);
  }

  template <int kCount>
  __device__ void pack(const uint32_t (&codes)[2 * kCount], uint32_t (&weights)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      weights[i] = __byte_perm(codes[i / 2 * 4 + i % 2], codes[i / 2 * 4 + 2 + i % 2], 0x6420);
    weighted[0] = tops[0];
    weighted[1] = tops[1];
  }

  // Takes in the products of the weights that were last packed.
  template <int kCount>
  __device__ void add(float (&sums)[kCount], const float (&products)[kCount]) {
    if (__any_sync(kWholeWarp,
                   weighted[0] > shifts[0] + kSlack || weighted[1] > shifts[1] + kSlack)) {
      float kept[2];
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const float shift = weighted[row] > shifts[row] + kSlack ? weighted[row] : shifts[row];
        kept[row] = fast_exp2(shifts[row] - shift);
        shifts[row] = shift;
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums[i] *= kept[i / 2 % 2];
    }
    const float factors[2] = {fast_exp2(weighted[0] - shifts[0]),
                              fast_exp2(weighted[1] - shifts[1])};
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] = fmaf(factors[i / 2 % 2], products[i], sums[i]);
  }

  // The last four sums are those of the column of ones.
  template <int kSize>
  __device__ void store(const Results<kSize>& results, int row,
                        const float (&sums)[kSize / 2 + 4]) const {
    results.store(row, sums, shifts, {sums[kSize / 2], sums[kSize / 2 + 2]});
  }
};

template <template <int kHeadSize> typename Tile>
void launch_for_head_size(Stream& stream, const AttentionJob& job) {
  if (job.layer.head_size == 32) return launch_ring_walk<Tile<32>>(stream, job);
  if (job.layer.head_size == 64) return launch_ring_walk<Tile<64>>(stream, job);
  launch_ring_walk<Tile<kLongHead>>(stream, job);
}

}  // namespace worldgen::gpu
