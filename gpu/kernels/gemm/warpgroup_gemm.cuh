#pragma once

// gemm.cuh's kernel on Hopper.
//
// A block takes up to 64 rows for each of its warpgroups, and a run of column tiles. One more warp
// fills stage_ring.cuh's stages.
//
// A small layer's int4 weights arrive packed, and a few more warps expand each stage's before it
// counts as full. For large layers see transposed_gemm.cuh.

#include "gpu/kernels/gemm/int4.cuh"
#include "gpu/kernels/gemm/stage_ring.cuh"
#include "gpu/kernels/gemm/transposed_gemm.cuh"

namespace worldgen::gpu {

// One warp's work: a block, to its 32 rows of a panel.
__device__ inline void expand_block(const Int4Block& block, uint32_t of_panel, uint32_t rows) {
  // All loads come first, as the compiler keeps them in order with the stores.
  const Int4Codes codes[4] = {{&block, 0, 0}, {&block, 0, 1}, {&block, 16, 0}, {&block, 16, 1}};
  uint32_t factors[2][4];
  load_factors(factors[0], of_panel, 0);
  load_factors(factors[1], of_panel, 1);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int half = i / 2 % 2, row = i / 4 * 16 + i % 2 * 8 + threadIdx.x % 8;
    uint32_t pairs[4];
#pragma unroll
    for (int piece = 0; piece < 4; ++piece)
      pairs[piece] = codes[i / 2].expand(i % 2, piece, factors[half][piece]);
    const int piece = 4 * half + threadIdx.x % 32 / 8;
    store_matrices(rows + row * kPanelRowBytes + 16 * (piece ^ threadIdx.x % 8), pairs);
  }
}

// A stage is [input, panel, factors, blocks]. Each place for a block in the ring belongs to one
// warp, so several stages are expanded at once, and no warp skips a phase of a barrier that it
// uses.
template <typename Tile, typename Input, typename Output>
__device__ void expand_stages(const Gemm<Input, Output>& gemm, const BlockWork& work,
                              unsigned char* shared, StageRing ring, int warp) {
  constexpr int kBlocks = Tile::kExpandedBlocks;
  const int input_bytes = Input::kStreamed ? gemm.tiling.rows * kPanelRowBytes : 0;
#pragma unroll 1
  for (int left = divide_up(work.end_column - work.first_column, Tile::kWidth) * gemm.panels;
       left > 0; left -= ring.count, ring.parity ^= 1) {
    const unsigned places = min(left, ring.count) * kBlocks;
#pragma unroll 1
    for (unsigned place = warp; place < places; place += Tile::kExpanders) {
      ring.stage = place / kBlocks;
      const uint32_t panel = ring.tile() + input_bytes;
      const uint32_t factors = panel + Tile::kWidth * kPanelRowBytes;
      const auto* blocks =
          reinterpret_cast<const Int4Block*>(shared + (factors - ring.barriers) + kPanelRowBytes);
      await_phase(ring.landed(), ring.parity);
      expand_block(blocks[place % kBlocks], factors,
                   panel + place % kBlocks * kFeatureGroup * kPanelRowBytes);
      publish_shared_writes();
      __syncwarp();
      if (threadIdx.x % 32 == 0) arrive(ring.full());
    }
  }
}

template <typename Tile, typename Input, typename Output>
__device__ void multiply_panels(float (&sums)[Tile::kWidth / 2], const Gemm<Input, Output>& gemm,
                                uint32_t resident, int warpgroup, StageRing& ring) {
  const int input_bytes = Input::kStreamed ? gemm.tiling.rows * kPanelRowBytes : 0;
  auto walk = gemm.input.walk(resident, gemm.tiling.rows, warpgroup);
  uint32_t previous = 0;
  pin(sums);
  begin_products();
  // If the loop could be skipped, ptxas would run the GEMMs one at a time.
  int panel = 0;
#pragma unroll 1
  do {
    Operand inputs[4];
#pragma unroll
    for (int step = 0; step < 4; ++step) inputs[step] = walk.next(ring.tile(), panel, step);
    await_phase(ring.full(), ring.parity);
    begin_products();
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      add_product<Tile::kWidth, Input::kFp8>(sums, inputs[step], {ring.tile() + input_bytes, step});
    }
    close_products();
    if (gemm.tiling.refills) {
      await_products<1>();
      if (panel > 0) StageRing::release<Tile::kPairs>(previous);
    }
    previous = ring.empty();
    ring.advance();
  } while (++panel < gemm.panels);
  await_products<0>();
  pin(sums);
  StageRing::release<Tile::kPairs>(previous);
}

template <typename Tile, typename Input, typename Output>
__device__ void compute_tiles(const Gemm<Input, Output>& gemm, const BlockWork& work,
                              unsigned char* resident, StageRing ring) {
  constexpr int kWidth = Tile::kWidth;
  constexpr int kWarpgroups = Tile::kWarpgroups;
  constexpr int kUnit = Output::kGroups * kFeatureGroup;
  constexpr int kUnits = kWidth / kUnit;
  constexpr bool kLoadsAhead = Output::kLoads == Loads::kAhead;
  constexpr bool kLoadsEarly = kLoadsAhead || (kUnits == 1 && Output::kLoads == Loads::kConstants);
  constexpr int kStaggerBarrier = 1 + kWarpgroups;
  const Output& output = gemm.output;
  const int warp_row = warp_uniform(threadIdx.x / 32) * 16;
  const int warpgroup = warp_row / 64;
  const int octet = threadIdx.x % 4 * 8;
  const int end_row = min(gemm.rows, work.first_row + gemm.tiling.rows);
  const bool warp_has_rows = work.first_row + warp_row < end_row;

  typename Input::Row sources[2];
  typename Output::Row rows[2];
  bool present[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = work.first_row + warp_row + threadIdx.x % 32 / 4 + 8 * half;
    present[half] = row < end_row;
    sources[half] = gemm.input.row(min(row, end_row - 1), gemm.weights);
    rows[half] = output.row(min(row, end_row - 1));
  }
  float sums[kWidth / 2];
  if (Input::kBiased)
    start_at_bias<kWidth / kFeatureGroup>(sums, sources, work.first_column + octet);
  typename Output::Operands operands;
  if (kLoadsEarly && !kLoadsAhead) operands = output.load(rows, work.first_column + octet);
  gemm.input.load(resident, work.first_row, end_row, gemm.tiling.rows, warpgroup);
  gemm.input.measure(sources);

  // Half a tile apart, one warpgroup multiplies while the other stores.
  const bool staggered = kWarpgroups == 2 && gemm.tiling.staggered;
  if (staggered && warpgroup == 1) sync_threads(kStaggerBarrier, 2 * kWarpgroupThreads);

  for (int column = work.first_column; column < work.end_column; column += kWidth) {
    const bool first = column == work.first_column;
    if (!Input::kBiased) {
#pragma unroll
      for (float& sum : sums) sum = 0;
    }
    if (kLoadsEarly && (kLoadsAhead || !first)) {
      operands = output.load(rows, column + octet);
    }
    gemm.input.adjust_bias(sums, sources, column + octet);
    if (first) gemm.input.await_load(resident);
    multiply_panels<Tile>(sums, gemm, ring.barriers + kBarrierBytes, warpgroup, ring);
    if (staggered && warpgroup == 0 && first) {
      signal_threads(kStaggerBarrier, 2 * kWarpgroupThreads);
    }
    if (!warp_has_rows) continue;

#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      const int feature = column + unit * kUnit + octet;
      if (column + unit * kUnit >= work.end_column) break;
      if (!kLoadsEarly) operands = output.load(rows, feature);
      const typename Output::Operands current = operands;
      if (kLoadsAhead && unit + 1 < kUnits && feature + kUnit < work.end_column) {
        operands = output.load(rows, feature + kUnit);
      }
      store_unit(output, sums, unit, feature, sources, rows, present, current);
      // Here its latency is hidden behind the other units.
      if (Input::kBiased && column + kWidth < work.end_column) {
        start_at_bias<Output::kGroups>(sums, sources, column + kWidth + octet,
                                       unit * Output::kGroups);
      }
    }
  }
}

template <int kTileWidth, int kTileWarpgroups, bool kTilePairs = false, bool kTileInt4 = false>
struct Tile {
  static constexpr int kWidth = kTileWidth;
  static constexpr int kWarpgroups = kTileWarpgroups;
  static constexpr bool kPairs = kTilePairs;  // two blocks fetch what they share once
  static constexpr bool kInt4 = kTileInt4;
  // A thirteenth warp would leave each thread 128 registers, too few for a wide tile.
  static constexpr int kExpanders = !kInt4 ? 0 : kWarpgroups == 2 && kWidth > 64 ? 3 : 4;
  static constexpr int kExpandedBlocks = kInt4 ? kWidth / kFeatureGroup : 0;  // of a stage
  static constexpr int kThreads = kWarpgroups * kWarpgroupThreads + 32 * (1 + kExpanders);
  static constexpr int kBlocksAtOnce = kInt4 ? 1 : 3 - kWarpgroups;
  static constexpr TileSize kSize{kWidth, kWarpgroups, kPairs, kInt4, kInt4};
  static constexpr bool kCompiled = true;
};

template <typename Tile, typename Input, typename Output>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kBlocksAtOnce)
    gemm_kernel(const __grid_constant__ Gemm<Input, Output> gemm) {
  extern __shared__ __align__(1024) unsigned char shared[];
  release_next_kernel();
  const Tiling& tiling = gemm.tiling;
  unsigned char* resident = shared + kBarrierBytes;
  const uint32_t start = warp_uniform(shared_address(shared));
  const StageRing ring{start, start + kBarrierBytes + gemm.resident_bytes, tiling.stages,
                       stage_bytes(Tile::kWidth, Input::kStreamed ? tiling.rows : 0, Tile::kInt4,
                                   Tile::kSize.expands)};
  if (threadIdx.x <= kMaxStages) {  // the last is the resident input's
    init_barrier(ring.barriers + 16 * threadIdx.x,
                 kCopyArrivals + (threadIdx.x <= kMaxInt4Stages ? Tile::kExpandedBlocks : 0));
    init_barrier(ring.barriers + 16 * threadIdx.x + 8, (Tile::kPairs ? 8 : 4) * Tile::kWarpgroups);
    Tile::kPairs ? publish_barriers() : publish_shared_writes();
  }
  Tile::kPairs ? sync_pair() : __syncthreads();

  const BlockWork work = block_work<Tile>(tiling, gemm.weights.matrix.rows);
  const int helper = warp_uniform(threadIdx.x / 32) - 4 * Tile::kWarpgroups;
  if (helper < 0) {
    if constexpr (Tile::kSize.is_transposed()) {
      compute_transposed_tiles<Tile>(gemm, work, resident, ring);
    } else {
      compute_tiles<Tile>(gemm, work, resident, ring);
    }
  } else if (Tile::kExpanders == 0 || helper == Tile::kExpanders) {
    stream_stages<Tile>(gemm, work, ring);
  } else if constexpr (Tile::kExpanders > 0) {
    expand_stages<Tile>(gemm, work, shared, ring, helper);
  }
}

}  // namespace worldgen::gpu
