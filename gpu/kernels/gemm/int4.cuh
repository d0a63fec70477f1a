#pragma once

// int4 weights on their way to the tensor cores. They become bf16 only on the chip, a tile at a
// time. Int4Block has the layout.

#include "gpu/kernels/common/primitives.cuh"

namespace worldgen::gpu {

__device__ inline uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  constexpr uint32_t kTwoMinusZeros = 0x80008000;
  return multiply_add_pairs(a, b, kTwoMinusZeros);
}

// Two of a word's eight weights as bf16, before their inputs' factors. With a code in its low bits,
// the bf16 128 is 128 + code, so the difference from the zero point is exact.
__device__ inline uint32_t scale_pair(uint32_t codes, int pair, uint32_t step) {
  constexpr uint32_t kTwo128s = 0x43004300;
  const uint32_t scale = __byte_perm(step, 0, 0x1010), offset = __byte_perm(step, 0, 0x3232);
  uint32_t biased;  // (a & b) | c, which the compiler would split for its two constants
  asm("lop3.b32 %0, %1, 0x000F000F, %2, 0xEA;"
      : "=r"(biased)
      : "r"(codes >> 4 * pair), "r"(kTwo128s));
  return multiply_pairs(multiply_add_pairs(biased, kTwoOnes, offset), scale);
}

// A lane's codes of 16 rows and half a panel: rows lane / 4 and 8 below, and of each piece of 8
// columns the two from 2 · (lane % 4).
struct Int4Codes {
  uint2 words;
  uint32_t steps[2];

  __device__ Int4Codes(const Int4Block* blocks, unsigned first_row, int half) {
    const Int4Block& block = blocks[first_row / kFeatureGroup];
    const unsigned lane = threadIdx.x % 32, row = first_row % kFeatureGroup + lane / 4;
    words = *reinterpret_cast<const uint2*>(block.codes[first_row / 16 % 2][half][lane]);
    steps[0] = block.steps[row];
    steps[1] = block.steps[row + 8];
  }
  __device__ uint32_t scaled(int lower, int piece) const {
    return scale_pair(lower == 0 ? words.x : words.y, piece, steps[lower]);
  }
  __device__ uint32_t expand(int lower, int piece, uint32_t factors) const {
    return multiply_pairs(scaled(lower, piece), factors);
  }
};

// A lane's factors for the four pieces of half a panel.
__device__ inline void load_factors(uint32_t (&factors)[4], uint32_t of_panel, int half) {
  load_matrices(factors, of_panel + 64 * half + threadIdx.x % 32 / 8 * 16);
}

// The eight weights from `column` on, in either form, straight from global memory.
__device__ inline Octet load_weights(const Weights& weights, int row, int column) {
  if (!weights.is_int4()) return Octet::load(weights.matrix.at(row, column));
  Int4Block& block = *weights.block(column / kPanelColumns, row);
  const auto pair = [&](int i) {
    return multiply_pairs(
        scale_pair(block.word(row, column + i), column / 8 % 4, block.steps[row % kFeatureGroup]),
        *reinterpret_cast<const uint32_t*>(weights.input_factors + column + i));
  };
  return Octet::unpack({pair(0), pair(2), pair(4), pair(6)});
}

}  // namespace worldgen::gpu
