#pragma once

// gemm.cuh's kernel on every card but Hopper, within 99 KB of shared memory.
//
// A block has four warps for every 64 rows, and all of them copy as well as multiply. Panels pass
// through a ring of stages, with one barrier each. A warp loads the operands of the next 16 inputs
// while it multiplies these, and expands int4 weights as it loads them.

#include "gpu/kernels/gemm/gemm_parts.cuh"
#include "gpu/kernels/gemm/int4.cuh"

namespace worldgen::gpu {

template <int kTileWidth, int kTileWarpgroups, bool kTilePairs = false, bool kTileInt4 = false>
struct Tile {
  static constexpr int kWidth = kTileWidth;
  static constexpr int kWarpgroups = kTileWarpgroups;
  static constexpr bool kPairs = kTilePairs, kInt4 = kTileInt4;
  static constexpr int kThreads = kWarpgroups * kWarpgroupThreads;
  // Only two stages of the widest tile fit, so each is filled and freed half at a time.
  static constexpr int kParts = kWidth == kMaxTileWidth ? 2 : 1;
  static constexpr TileSize kSize{kWidth, kWarpgroups, kPairs, kInt4, false};
  static constexpr bool kCompiled = !kPairs;
};

using WideInt4Tiles = TileList<Tile<64, 2, false, true>, Tile<128, 2, false, true>>;

// The squarer a warp's part of a tile, the less it reads from shared memory for each product.
template <typename Tile, typename Output>
struct WarpShape {
  static constexpr int kUnit = Output::kGroups * kFeatureGroup;
  static constexpr int kSlices = Tile::kWarpgroups == 1 || Tile::kWidth % (2 * kUnit) != 0
                                     ? 1
                                     : 2 * Tile::kParts;  // of 16 rows
  static constexpr int kWidth = Tile::kWidth / kSlices;
};

// Starts to fill shared memory with some rows of all panels. They arrive with the first stage.
__device__ inline void copy_resident(unsigned char* resident, const Panels& from, int panels,
                                     int first_row, int rows) {
  const int pieces = rows * kPanelRowBytes / 16;
  for (int panel = 0; panel < panels; ++panel) {
    const Bf16* line = from.at(first_row, panel * kPanelColumns);
    for (int piece = threadIdx.x; piece < pieces; piece += blockDim.x)
      copy_16(shared_address(resident) + 16 * (panel * pieces + piece), line + 8 * piece);
  }
}
__device__ inline void await_resident(const unsigned char* /*resident*/) {}

// A stage is [input, panel], or in int4 [input, factors, blocks].
struct StageRing {
  uint32_t first, end, bytes, tile;

  __device__ void advance() { tile = tile + bytes == end ? first : tile + bytes; }
};

// One thread's share of the copies into the ring, in the order of their use.
template <typename Tile, typename Input, typename Output>
struct StageCopier {
  static constexpr int kStride = 16 * Tile::kThreads * Tile::kParts;

  const Gemm<Input, Output>& gemm;
  StageRing ring;
  int first_row, column, end_column;
  int panel = 0, part = 0;

  __device__ int input_bytes() const {
    return Input::kStreamed ? (Tile::kWarpgroups == 2 ? 128 : gemm.tiling.rows) * kPanelRowBytes
                            : 0;
  }
  __device__ unsigned own_panel() const { return blockIdx.y * gemm.panels + panel; }
  __device__ const Bf16* line_of(const Panels& from, int row) const {
    return from.data + size_t{own_panel() * from.rows + row} * kPanelColumns;
  }

  // Rows that are 4 apart have the same half of a panel in different banks.
  __device__ int own_offset() const {
    if (Tile::kParts == 1) return 16 * threadIdx.x;
    const int second = threadIdx.x / 4 % 2;
    const int row = threadIdx.x / 32 * 8 + threadIdx.x / 8 % 4 + 4 * second;
    return row * kPanelRowBytes + (part ^ second) * 64 + threadIdx.x % 4 * 16;
  }

  template <int kMostBytes>
  __device__ void copy(uint32_t to, const void* from, int bytes, int share, int shares) const {
    const int offset = own_offset(), left = column < end_column ? bytes - offset : 0;
    const char* own = static_cast<const char*>(from) + offset;
#pragma unroll
    for (int i = 0; i < divide_up(kMostBytes, kStride); ++i) {
      if (i % shares != share) continue;
      copy_16_if(i * kStride < left, to + offset + i * kStride, own + i * kStride);
    }
  }

  __device__ void copy_weights(int share = 0, int shares = 1) const {
    constexpr int kMostBytes = panel_bytes(Tile::kWidth, Tile::kInt4);
    const Weights& weights = gemm.weights;
    const int bytes = panel_bytes(min(Tile::kWidth, weights.matrix.rows - column), Tile::kInt4);
    const uint32_t to = ring.tile + input_bytes();
    if constexpr (Tile::kInt4) {
      copy<kPanelRowBytes>(to, weights.input_factors + own_panel() * kPanelColumns, kPanelRowBytes,
                           share, shares);
      copy<kMostBytes>(to + kPanelRowBytes, weights.block(own_panel(), column), bytes, share,
                       shares);
    } else {
      copy<kMostBytes>(to, line_of(weights.matrix, column), bytes, share, shares);
    }
  }

  __device__ void copy_input(int share = 0, int shares = 1) const {
    if constexpr (Input::kStreamed) {
      copy<64 * Tile::kWarpgroups * kPanelRowBytes>(
          ring.tile, line_of(gemm.input.panels, first_row), input_bytes(), share, shares);
    }
  }

  __device__ void advance() {
    if (Tile::kParts == 2 && (part ^= 1) == 1) return;
    ring.advance();
    if (++panel < gemm.panels) return;
    panel = 0;
    column += Tile::kWidth;
  }
};

// Waits until no more than this many of the block's latest copy groups are on their way.
__device__ inline void await_stages(int pending) {
  if (pending >= 4) {
    pending >= 6 ? await_copy_groups<6>() : await_copy_groups<4>();
  } else {
    pending >= 2 ? await_copy_groups<2>() : await_copy_groups<1>();
  }
  __syncthreads();
}

// A warp's operands for 16 inputs.
template <typename Shape>
struct Fragments {
  uint32_t inputs[Shape::kSlices][4], weights[Shape::kWidth / 16][4];

  __device__ void load_inputs(const Operand& input, int first_row) {
    const int lane = threadIdx.x % 32;
    const uint32_t first = row_address(input, first_row + lane % 16, lane / 16);
#pragma unroll
    for (int slice = 0; slice < Shape::kSlices; ++slice)
      load_matrices(inputs[slice], first + 2 * slice * input.row_step);
  }

  __device__ void load_weights(const Operand& panel, int first_column) {
    const int lane = threadIdx.x % 32;
    const uint32_t first =
        row_address(panel, first_column + lane / 16 * 8 + lane % 8, lane / 8 % 2);
#pragma unroll
    for (int i = 0; i < Shape::kWidth / 16; ++i)
      load_matrices(weights[i], first + 16 * i * kPanelRowBytes);
  }

  __device__ void expand_weights(const unsigned char* packed, int step, int first_column) {
    const auto* factors = reinterpret_cast<const uint32_t*>(packed);
    const auto* blocks = reinterpret_cast<const Int4Block*>(packed + kPanelRowBytes);
#pragma unroll
    for (int run = 0; run < Shape::kWidth / 16; ++run) {
      const Int4Codes codes(blocks + first_column / kFeatureGroup, 16 * run, step / 2);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int piece = 2 * step + i % 2;
        weights[run][i] = codes.expand(i / 2, piece % 4, factors[4 * piece + threadIdx.x % 4]);
      }
    }
  }

  template <bool kFp8>
  __device__ void multiply(float (&sums)[Shape::kSlices][Shape::kWidth / 2]) const {
#pragma unroll
    for (int i = 0; i < Shape::kWidth / 8; ++i) {
      const uint32_t* right = &weights[i / 2][i % 2 * 2];
#pragma unroll
      for (int slice = 0; slice < Shape::kSlices; ++slice)
        (kFp8 ? warp_fp8_mma : warp_mma)(&sums[slice][4 * i], inputs[slice], right[0], right[1]);
    }
  }
};

// A warp's place in its block.
struct WarpWork {
  unsigned char* resident;
  int first_row, first_column;
};

// All panels of one tile. A warp without rows only copies.
template <bool kHasRows, typename Shape, typename Tile, typename Input, typename Output>
__device__ void multiply_panels(float (&sums)[Shape::kSlices][Shape::kWidth / 2],
                                const WarpWork& warp, StageRing& ring,
                                StageCopier<Tile, Input, Output>& copier) {
  constexpr int kSteps = 4 / Tile::kParts;  // between two barriers
  const Gemm<Input, Output>& gemm = copier.gemm;
  const uint32_t resident = shared_address(warp.resident);
  auto walk = gemm.input.walk(resident, gemm.tiling.rows, warp.first_row / 64);
  Fragments<Shape> fragments[2];
  const auto load = [&](int panel, int step) {
    if (!kHasRows) return;
    Fragments<Shape>& next = fragments[step % 2];
    const uint32_t weights = ring.tile + copier.input_bytes();
    next.load_inputs(walk.next(ring.tile, panel, step), warp.first_row % 64);
    Tile::kInt4 ? next.expand_weights(warp.resident + (weights - resident), step, warp.first_column)
                : next.load_weights({weights, step}, warp.first_column);
  };
  load(0, 0);
#pragma unroll 1
  for (int panel = 0; panel < gemm.panels; ++panel) {
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const bool ends_part = (step + 1) % kSteps == 0;
      if (ends_part && (Tile::kWarpgroups == 2 || gemm.tiling.refills)) {
        close_copy_group();
        copier.advance();
        await_stages(Tile::kParts == 2 ? 2 : gemm.tiling.stages - 2);
      }
      if (step == 3) ring.advance();
      step < 3 ? load(panel, step + 1) : load(panel + 1 < gemm.panels ? panel + 1 : 0, 0);
      if (!ends_part) {
        copier.copy_weights(step % kSteps, kSteps - 1);
        copier.copy_input(kSteps - 2 - step % kSteps, kSteps - 1);
      }
      if (kHasRows) fragments[step % 2].template multiply<Input::kFp8>(sums);
    }
  }
}

// A thread's two rows of each slice.
template <typename Shape, typename Input>
struct OwnRows {
  int first, end;
  typename Input::Row sources[Shape::kSlices][2];

  __device__ bool has(int slice, int half) const { return first + 16 * slice + 8 * half < end; }
  __device__ int index(int slice, int half) const {
    return min(first + 16 * slice + 8 * half, end - 1);
  }
};

template <typename Tile, typename Input, typename Output>
__device__ void compute_tiles(const Gemm<Input, Output>& gemm, const BlockWork& work,
                              unsigned char* resident, StageRing ring) {
  using Shape = WarpShape<Tile, Output>;
  constexpr int kSlices = Shape::kSlices;
  // Small tiles are bound by latency, and have the registers to fetch their operands early.
  constexpr bool kRowsEarly = kSlices == 1;
  constexpr bool kLoadsEarly = kRowsEarly && Output::kLoads != Loads::kLate;
  const Output& output = gemm.output;
  const int warp_index = warp_uniform(threadIdx.x / 32);
  const WarpWork warp{resident, warp_index / kSlices * kSlices * 16,
                      warp_index % kSlices * Shape::kWidth};
  const int end_row = min(gemm.rows, work.first_row + gemm.tiling.rows);
  const bool warp_has_rows = work.first_row + warp.first_row < end_row;

  // The weights do not depend on the kernel before.
  const int ahead = gemm.tiling.stages * Tile::kParts - (gemm.tiling.refills ? 1 : 0);
  StageCopier<Tile, Input, Output> copier{gemm, ring, work.first_row, work.first_column,
                                          work.end_column};
  auto early = copier;
#pragma unroll 1
  for (int i = 0; i < ahead; ++i, early.advance()) early.copy_weights();

  OwnRows<Shape, Input> own{work.first_row + warp.first_row + int(threadIdx.x % 32 / 4), end_row};
  typename Output::Row rows[2];
#pragma unroll
  for (int i = 0; i < 2 * kSlices; ++i) {
    own.sources[i / 2][i % 2] = gemm.input.row(own.index(i / 2, i % 2), gemm.weights);
    if (kRowsEarly) rows[i % 2] = output.row(own.index(0, i % 2));
  }
  float sums[kSlices][Shape::kWidth / 2];
  const auto start_sums = [&](int feature) {
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
#pragma unroll
      for (float& sum : sums[slice]) sum = 0;
      if (Input::kBiased)
        start_at_bias<Shape::kWidth / kFeatureGroup>(sums[slice], own.sources[slice], feature);
    }
  };
  const int own_column = warp.first_column + threadIdx.x % 4 * 8;
  start_sums(work.first_column + own_column);
  gemm.input.load(resident, work.first_row, end_row, gemm.tiling.rows, warp_index / 4);
#pragma unroll 1
  for (int i = 0; i < ahead; ++i, copier.advance()) {
    copier.copy_input();
    close_copy_group();
  }
#pragma unroll
  for (auto& sources : own.sources) gemm.input.measure(sources);

  for (int column = work.first_column; column < work.end_column; column += Tile::kWidth) {
    const bool first = column == work.first_column;
    if (!first) start_sums(column + own_column);
    typename Output::Operands operands;
    if (kLoadsEarly) operands = output.load(rows, column + own_column);
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice)
      gemm.input.adjust_bias(sums[slice], own.sources[slice], column + own_column);
    if (first && !gemm.tiling.refills) await_copy_groups<0>();
    if (first) await_stages(ahead - 1);
    if (Tile::kWarpgroups == 2 || warp_has_rows) {
      multiply_panels<true, Shape>(sums, warp, ring, copier);
    } else if (gemm.tiling.refills) {
      multiply_panels<false, Shape>(sums, warp, ring, copier);
    }
    if (warp_index == 0 && column + Tile::kWidth >= work.end_column) gemm.input.look_ahead();
    if (!warp_has_rows) continue;

#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      const bool present[2] = {own.has(slice, 0), own.has(slice, 1)};
#pragma unroll
      for (int half = 0; half < 2 && !kRowsEarly; ++half)
        rows[half] = output.row(own.index(slice, half));
#pragma unroll
      for (int unit = 0; unit < Shape::kWidth / Shape::kUnit; ++unit) {
        if (column + warp.first_column + unit * Shape::kUnit >= work.end_column) break;
        const int feature = column + own_column + unit * Shape::kUnit;
        if (!kLoadsEarly || unit > 0) operands = output.load(rows, feature);
        store_unit(output, sums[slice], unit, feature, own.sources[slice], rows, present, operands);
      }
    }
  }
}

template <typename Tile, typename Input, typename Output>
__global__ void __launch_bounds__(Tile::kThreads, 3 - Tile::kWarpgroups)
    gemm_kernel(const __grid_constant__ Gemm<Input, Output> gemm) {
#ifndef WORLDGEN_FP8
  if (Input::kFp8) __trap();
#endif
  extern __shared__ __align__(1024) unsigned char shared[];
  release_next_kernel();
  const Tiling& tiling = gemm.tiling;
  const uint32_t first = warp_uniform(shared_address(shared)) + kBarrierBytes + gemm.resident_bytes;
  const uint32_t bytes =
      stage_bytes(Tile::kWidth, Input::kStreamed ? tiling.rows : 0, Tile::kInt4, false);
  compute_tiles<Tile>(gemm, block_work<Tile>(tiling, gemm.weights.matrix.rows),
                      shared + kBarrierBytes, {first, first + tiling.stages * bytes, bytes, first});
}

}  // namespace worldgen::gpu
