#pragma once

// gemm.cuh's kernel on Hopper.
//
// A block takes up to 64 rows for each of its warpgroups, and a run of column tiles. One more warp
// streams panels of weights through a ring of stages in shared memory. It starts before the
// previous kernel ends, so with few rows all weights are there when the input is.
//
// int4 weights arrive packed, and a few more warps expand each stage's before it counts as full.

#include "gpu/kernels/gemm/gemm_parts.cuh"
#include "gpu/kernels/gemm/int4.cuh"

namespace worldgen::gpu {

// Where a thread is in the ring of stages. Each stage has a `full` and an `empty` barrier, and in
// int4 one for when the packed weights have `landed`.
struct StageRing {
  uint32_t barriers, tiles;
  int count, bytes;
  int stage = 0, parity = 0;

  __device__ uint32_t full() const { return barriers + 16 * stage; }
  __device__ uint32_t empty() const { return full() + 8; }
  __device__ uint32_t landed() const { return full() + 16 * (kMaxInt4Stages + 1); }
  __device__ uint32_t tile() const { return tiles + stage * bytes; }
  __device__ void advance() {
    if (++stage == count) {
      stage = 0;
      parity ^= 1;
    }
  }
};

__device__ inline uint32_t resident_barrier(const unsigned char* resident) {
  return shared_address(resident) - kBarrierBytes + 16 * kMaxStages;
}

// Starts to fill shared memory with some rows of all panels. The multiplying threads call both.
__device__ inline void copy_resident(unsigned char* resident, const Panels& from, int panels,
                                     int first_row, int rows) {
  if (threadIdx.x >= 32) return;
  const int bytes = rows * kPanelRowBytes;
  expect_copies(resident_barrier(resident), panels * bytes);
  for (int panel = 0; panel < panels; ++panel) {
    copy_tile(shared_address(resident) + panel * bytes, from.at(first_row, panel * kPanelColumns),
              bytes, resident_barrier(resident), cache_policy(false));
  }
}
__device__ inline void await_resident(const unsigned char* resident) {
  await_phase(resident_barrier(resident), 0);
}

template <typename Tile, typename Input, typename Output>
__device__ void stream_stages(const Gemm<Input, Output>& gemm, const BlockWork& work,
                              StageRing ring) {
  constexpr int kWidth = Tile::kWidth;
  const Weights& weights = gemm.weights;
  const int input_bytes = Input::kStreamed ? gemm.tiling.rows * kPanelRowBytes : 0;
  const uint64_t for_weights = cache_policy(weights.passing), for_input = cache_policy(false);
  struct Cursor {
    StageRing ring;
    int column, panel;
  };
  const auto advance = [&](Cursor& at) {
    at.ring.advance();
    if (++at.panel == gemm.panels) at = {at.ring, at.column + kWidth, 0};
  };
  const auto panel_of = [&](const Cursor& at) { return blockIdx.y * gemm.panels + at.panel; };
  const auto line_of = [&](const Cursor& at, const Panels& from, int row) {
    return from.data + size_t{panel_of(at) * from.rows + row} * kPanelColumns;
  };
  const auto copy = [&](Shared kind, uint32_t to, const Bf16* from, int bytes, uint32_t barrier) {
    const uint64_t policy = kind == Shared::kWeights ? for_weights : for_input;
    if (Tile::kPairs && gemm.tiling.shared == kind) {
      copy_for_pair(to, from, bytes, barrier, policy);
    } else {
      copy_tile(to, from, bytes, barrier, policy);
    }
  };
  const auto copy_weights = [&](const Cursor& at) {
    const int bytes = panel_bytes(min(kWidth, weights.matrix.rows - at.column), Tile::kInt4);
    const uint32_t to = at.ring.tile() + input_bytes;
    if constexpr (Tile::kInt4) {
      const uint32_t factors = to + kWidth * kPanelRowBytes;
      expect_copies(at.ring.landed(), kPanelRowBytes + bytes);
      copy_tile(factors, weights.input_factors + panel_of(at) * kPanelColumns, kPanelRowBytes,
                at.ring.landed(), for_input);
      copy(Shared::kWeights, factors + kPanelRowBytes,
           reinterpret_cast<const Bf16*>(weights.block(panel_of(at), at.column)), bytes,
           at.ring.landed());
      expect_copies(at.ring.full(), input_bytes);
    } else {
      expect_copies(at.ring.full(), bytes + input_bytes);
      copy(Shared::kWeights, to, line_of(at, weights.matrix, at.column), bytes, at.ring.full());
    }
  };

  Cursor at{ring, work.first_column, 0};
  if constexpr (Input::kStreamed) {
    for (Cursor early = at; early.ring.parity == 0 && early.column < work.end_column;
         advance(early)) {
      copy_weights(early);
    }
    await_inputs();
  }
  const auto finish_stage = [&] {
    if constexpr (Input::kStreamed) {
      copy(Shared::kInput, at.ring.tile(), line_of(at, gemm.input.panels, work.first_row),
           input_bytes, at.ring.full());
    }
  };
#pragma unroll 1
  for (; at.ring.parity == 0 && at.column < work.end_column; advance(at)) {
    if (!Input::kStreamed) copy_weights(at);
    finish_stage();
  }
#pragma unroll 1
  for (; at.column < work.end_column; advance(at)) {
    await_phase(at.ring.empty(), at.ring.parity ^ 1);
    copy_weights(at);
    finish_stage();
  }
  gemm.input.look_ahead();
  // A block must outlive the other's arrivals at its barriers.
  for (int stage = 0; Tile::kPairs && stage < ring.count; ++stage, at.ring.advance()) {
    await_phase(at.ring.empty(), at.ring.parity ^ 1);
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
      auto* panel = reinterpret_cast<Bf16*>(shared + (ring.tile() - ring.barriers) + input_bytes);
      const Bf16* factors = panel + Tile::kWidth * kPanelColumns;
      const auto* blocks = reinterpret_cast<const Int4Block*>(factors + kPanelColumns);
      await_phase(ring.landed(), ring.parity);
      expand_block(blocks[place % kBlocks], factors,
                   panel + place % kBlocks * kFeatureGroup * kPanelColumns);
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
  const auto release = [](uint32_t barrier) {
    if (threadIdx.x % 32 >= (Tile::kPairs ? 2 : 1)) return;
    Tile::kPairs ? arrive_in_pair(barrier) : arrive(barrier);
  };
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
      if (panel > 0) release(previous);
    }
    previous = ring.empty();
    ring.advance();
  } while (++panel < gemm.panels);
  await_products<0>();
  pin(sums);
  release(previous);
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
  const StageRing ring{
      start, start + kBarrierBytes + gemm.resident_bytes, tiling.stages,
      stage_bytes(Tile::kWidth, Input::kStreamed ? tiling.rows : 0, Tile::kInt4, Tile::kInt4)};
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
    compute_tiles<Tile>(gemm, work, resident, ring);
  } else if (!Tile::kInt4 || helper == Tile::kExpanders) {
    stream_stages<Tile>(gemm, work, ring);
  } else if constexpr (Tile::kInt4) {
    expand_stages<Tile>(gemm, work, shared, ring, helper);
  }
}

}  // namespace worldgen::gpu
