#pragma once

// int4 weights on their way to the tensor cores. They become bf16 only on the chip, a tile at a
// time. Int4Block has the layout.

#include "gpu/kernels/common/primitives.cuh"

namespace worldgen::gpu {

// Two of a word's eight weights, as bf16. With a code in its low bits, the bf16 128 is 128 + code,
// so the difference from the zero point is exact.
__device__ inline uint32_t expand_pair(uint32_t codes, int pair, uint32_t step, uint32_t factors) {
  constexpr uint32_t kTwo128s = 0x43004300, kTwoMinusZeros = 0x80008000;
  const uint32_t scale = __byte_perm(step, 0, 0x1010), offset = __byte_perm(step, 0, 0x3232);
  uint32_t biased;  // (a & b) | c, which the compiler would split for its two constants
  asm("lop3.b32 %0, %1, 0x000F000F, %2, 0xEA;"
      : "=r"(biased)
      : "r"(codes >> 4 * pair), "r"(kTwo128s));
  const uint32_t centred = multiply_add_pairs(biased, kTwoOnes, offset);
  return multiply_add_pairs(multiply_add_pairs(centred, scale, kTwoMinusZeros), factors,
                            kTwoMinusZeros);
}

__device__ inline uint4 expand_codes(uint32_t codes, uint32_t step, uint4 factors) {
  return {expand_pair(codes, 0, step, factors.x), expand_pair(codes, 1, step, factors.y),
          expand_pair(codes, 2, step, factors.z), expand_pair(codes, 3, step, factors.w)};
}

// One warp's work: a block, to its 32 rows of a panel. A thread takes one piece of eight rows.
__device__ inline void expand_block(const Int4Block& block, const Bf16* factors, Bf16* rows) {
  const int piece = threadIdx.x % 8;
  const int first = threadIdx.x % 32 / 8 * 8;
  const uint4 of_columns = reinterpret_cast<const uint4*>(factors)[piece];
  // All loads come first, as the compiler cannot tell that the stores leave them alone.
  uint4 codes[2], steps[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    codes[half] = *reinterpret_cast<const uint4*>(block.codes[first / 4 + half][piece]);
    steps[half] = *reinterpret_cast<const uint4*>(&block.steps[first + 4 * half]);
  }
  const auto store = [&](int i, uint32_t word, uint32_t step) {
    reinterpret_cast<uint4*>(rows)[(first + i) * 8 + (piece ^ i)] =
        expand_codes(word, step, of_columns);
  };
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    store(4 * half, codes[half].x, steps[half].x);
    store(4 * half + 1, codes[half].y, steps[half].y);
    store(4 * half + 2, codes[half].z, steps[half].z);
    store(4 * half + 3, codes[half].w, steps[half].w);
  }
}

// The eight weights from `column` on, in either form, straight from global memory.
__device__ inline Octet load_weights(const Weights& weights, int row, int column) {
  if (!weights.is_int4()) return Octet::load(weights.matrix.at(row, column));
  const Int4Block& block = *weights.block(column / kPanelColumns, row);
  return Octet::unpack(
      expand_codes(block.codes[row % kFeatureGroup / 4][column % kPanelColumns / 8][row % 4],
                   block.steps[row % kFeatureGroup],
                   *reinterpret_cast<const uint4*>(weights.input_factors + column)));
}

}  // namespace worldgen::gpu
