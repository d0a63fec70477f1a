#pragma once

// A large int4 layer on Hopper. Only a product's left operand can come from registers, so the
// weights go on the left, and never exist as bf16 in shared memory. Each of two warpgroups expands
// 64 features and multiplies them by all of the block's rows.
//
// The sums are then transposed, and pass through shared memory on their way to the Output.

#include "gpu/kernels/gemm/int4.cuh"
#include "gpu/kernels/gemm/stage_ring.cuh"

namespace worldgen::gpu {

template <int kTileRows, bool kTilePairs = false>
struct TransposedTile {
  static constexpr int kRows = kTileRows, kWidth = 128, kWarpgroups = 2;
  static constexpr bool kPairs = kTilePairs, kInt4 = true;
  static constexpr int kExpanders = 0, kExpandedBlocks = 0;
  static constexpr int kThreads = kWarpgroups * kWarpgroupThreads + 32, kBlocksAtOnce = 1;
  static constexpr TileSize kSize{kWidth, kWarpgroups, kPairs, kInt4, false, kRows};
  static constexpr bool kCompiled = true;
};

using WideInt4Tiles = TileList<TransposedTile<64>, TransposedTile<128>, TransposedTile<256>,
                               TransposedTile<64, true>>;

// A warp's weights in the stages, which are [input, factors, blocks].
template <int kRows>
struct PackedWeights {
  const unsigned char* shared;
  int warp;

  __device__ Int4Codes codes(const StageRing& ring, int half) const {
    const unsigned char* blocks =
        shared + (ring.tile() - ring.barriers) + (kRows + 1) * kPanelRowBytes;
    return {reinterpret_cast<const Int4Block*>(blocks), 16U * warp, half};
  }
  __device__ void factors(uint32_t (&to)[4], const StageRing& ring, int half) const {
    load_factors(to, ring.tile() + kRows * kPanelRowBytes, half);
  }
};

// A long product hides the expansion of the next, and leaves no registers for more.
template <typename Tile>
__device__ uint32_t multiply_by_steps(float (&sums)[Tile::kRows / 2], int panels,
                                      const PackedWeights<Tile::kRows>& packed, StageRing& ring) {
  uint32_t weights[2][4], previous = 0;
  int panel = 0;
#pragma unroll 1
  do {
    await_phase(ring.full(), ring.parity);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Int4Codes codes = packed.codes(ring, half);
      uint32_t factors[4];
      packed.factors(factors, ring, half);
#pragma unroll
      for (int step = 0; step < 2; ++step) {
        await_products<1>();
        if (half == 0 && step == 1 && panel > 0) StageRing::release<Tile::kPairs>(previous);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          weights[step][i] = codes.expand(i % 2, 2 * step + i / 2, factors[2 * step + i / 2]);
        pin(weights[step]);
        begin_products();
        add_register_product(sums, weights[step], {ring.tile(), 2 * half + step});
        close_products();
      }
    }
    previous = ring.empty();
    ring.advance();
  } while (++panel < panels);
  return previous;
}

// Short products go a panel at a time, and hide all but the last multiplication of the next panel's
// expansion. A plain copy after the wait would not do: ptxas drops it, and overwrites live
// operands.
template <typename Tile>
__device__ uint32_t multiply_by_panels(float (&sums)[Tile::kRows / 2], int panels,
                                       const PackedWeights<Tile::kRows>& packed, StageRing& ring) {
  uint32_t previous = 0;
  int panel = 0;
  await_phase(ring.full(), ring.parity);
  Int4Codes codes[2] = {packed.codes(ring, 0), packed.codes(ring, 1)};
#pragma unroll 1
  do {
    uint32_t factors[2][4], scaled[16], weights[16];
    packed.factors(factors[0], ring, 0);
    packed.factors(factors[1], ring, 1);
#pragma unroll
    for (int i = 0; i < 16; ++i) scaled[i] = codes[i / 8].scaled(i % 2, i / 2 % 4);
    pin(scaled);
    const StageRing current = ring;
    ring.advance();
    if (panel + 1 < panels) {
      await_phase(ring.full(), ring.parity);
      codes[0] = packed.codes(ring, 0);
      codes[1] = packed.codes(ring, 1);
    }
    await_products<0>();
    if (panel > 0) StageRing::release<Tile::kPairs>(previous);
    pin(scaled);
#pragma unroll
    for (int i = 0; i < 16; ++i) weights[i] = multiply_pairs(scaled[i], factors[i / 8][i / 2 % 4]);
    pin(weights);
    begin_products();
#pragma unroll
    for (int step = 0; step < 4; ++step)
      add_register_product(sums, &weights[4 * step], {current.tile(), step});
    close_products();
    previous = current.empty();
  } while (++panel < panels);
  return previous;
}

template <typename Tile>
__device__ void multiply_transposed(float (&sums)[Tile::kRows / 2], int panels,
                                    const PackedWeights<Tile::kRows>& packed, StageRing& ring) {
  pin(sums);
  const uint32_t last_empty = Tile::kRows == 256
                                  ? multiply_by_steps<Tile>(sums, panels, packed, ring)
                                  : multiply_by_panels<Tile>(sums, panels, packed, ring);
  await_products<0>();
  pin(sums);
  StageRing::release<Tile::kPairs>(last_empty);
}

// A warpgroup's 64 features of 64 rows. Of each 8 rows the even ones come first, so that neither
// writing nor reading has a bank conflict.
struct Transposer {
  float* rows;
  int warp, barrier;

  __device__ int own_row() const {
    const int place = threadIdx.x % 32 / 4;
    return 16 * warp + place % 4 * 2 + place / 4;
  }
  __device__ void turn(const float* by_feature, float (&by_row)[32]) const {
    const int group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
    float* to = rows + member * kTransposedPitch + 16 * warp + group;
    sync_threads(barrier, kWarpgroupThreads);
#pragma unroll
    for (int i = 0; i < 32; ++i)
      to[(i / 4 * 8 + i % 2 * 4) * kTransposedPitch + i / 2 % 2 * 8] = by_feature[i];
    sync_threads(barrier, kWarpgroupThreads);
    const float* from = rows + (16 * warp + group) * kTransposedPitch + 2 * member;
#pragma unroll
    for (int i = 0; i < 32; i += 2) {
      const float2 pair =
          *reinterpret_cast<const float2*>(from + i / 2 % 2 * 8 * kTransposedPitch + i / 4 * 8);
      by_row[i] = pair.x;
      by_row[i + 1] = pair.y;
    }
  }
};

template <typename Tile, typename Input, typename Output>
__device__ void compute_transposed_tiles(const Gemm<Input, Output>& gemm, const BlockWork& work,
                                         unsigned char* resident, StageRing ring) {
  static_assert(Input::kStreamed && !Input::kBiased);
  constexpr int kUnit = Output::kGroups * kFeatureGroup;
  const Output& output = gemm.output;
  const int warp = warp_uniform(threadIdx.x / 32), warpgroup = warp / 4;
  const Transposer transposer{
      reinterpret_cast<float*>(resident) + warpgroup * 64 * kTransposedPitch, warp % 4,
      1 + warpgroup};
  const typename Input::Row sources[2] = {};
  typename Output::Row rows[2];
  bool present[2];
  const auto find_rows = [&](int run) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = work.first_row + run + transposer.own_row() + 8 * half;
      present[half] = row < gemm.rows;
      rows[half] = output.row(min(row, gemm.rows - 1));
    }
  };
  constexpr bool kRowsEarly = Tile::kRows < 256;
  for (int column = work.first_column + 64 * warpgroup; column < work.end_column + 64 * warpgroup;
       column += Tile::kWidth) {
    if (kRowsEarly) find_rows(0);
    await_inputs();
    float sums[Tile::kRows / 2] = {};
    multiply_transposed<Tile>(sums, gemm.panels, {resident - kBarrierBytes, warp}, ring);
#pragma unroll
    for (int run = 0; run < Tile::kRows; run += 64) {
      if (work.first_row + run >= gemm.rows || column >= work.end_column) break;
      if (run > 0 || !kRowsEarly) find_rows(run);
      float by_row[32];
#pragma unroll
      for (int unit = 0; unit < 64 / kUnit; ++unit) {
        if (column + unit * kUnit >= work.end_column) break;
        const int feature = column + unit * kUnit + threadIdx.x % 4 * 8;
        const typename Output::Operands operands = output.load(rows, feature);
        if (unit == 0) transposer.turn(&sums[run / 2], by_row);
        store_unit(output, by_row, unit, feature, sources, rows, present, operands);
      }
    }
  }
}

}  // namespace worldgen::gpu
