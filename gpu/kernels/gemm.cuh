#pragma once

// The one matrix product behind every linear layer and convolution:
// Output(Input · weightsᵀ + bias), with whatever those two fuse in.
//
// A block takes up to 64 rows for each of its warpgroups, and a run of column tiles. One more warp
// streams panels of weights through a ring of stages in shared memory. It starts before the
// previous kernel ends, so with few rows all weights are there when the input is.
//
// Every sum starts at the bias and takes the inputs 16 at a time, in order, whatever the tiling.
// So the tiling may follow the batch size without changing a bit.
//
// An Input either is streamed beside the weights (`panels`), or fills shared memory once (`load`)
// and gives a `walk` over its 16-column operands. An Output describes a `Row`, may `load` operands
// for a thread's two rows, and `store`s kGroups octets of one row that lie 32 features apart.

#include <stdexcept>

#include "gpu/kernels/tile_engine.cuh"
#include "gpu/kernels/tiling.h"
#include "gpu/runtime.h"

namespace worldgen::gpu {

template <typename Input, typename Output>
struct Gemm {
  Weights weights;
  Tiling tiling;
  int rows;
  int resident_bytes;
  Input input;
  Output output;
};

// Defaults for an Output.
struct PlainOutput {
  static constexpr int kGroups = 1;
  static constexpr bool kLoadsAhead = false;  // fetches operands while the octet before is stored
  struct Operands {};

  template <typename Row>
  __device__ Operands load(const Row (&/*rows*/)[2], int /*column*/) const {
    return {};
  }
};

// Where a thread is in the ring of stages. Each stage has a `full` and an `empty` barrier.
struct StageRing {
  uint32_t barriers, tiles;
  int count, bytes;
  int stage = 0, parity = 0;

  __device__ uint32_t full() const { return barriers + 16 * stage; }
  __device__ uint32_t empty() const { return full() + 8; }
  __device__ uint32_t tile() const { return tiles + stage * bytes; }
  __device__ void advance() {
    if (++stage == count) {
      stage = 0;
      parity ^= 1;
    }
  }
};

// A block's share of the product.
struct BlockWork {
  int first_row, first_column, end_column;
};

template <int kWidth, typename Input, typename Output>
__device__ void stream_stages(const Gemm<Input, Output>& gemm, const BlockWork& work,
                              StageRing ring) {
  const Weights& weights = gemm.weights;
  const int input_bytes = Input::kStreamed ? gemm.tiling.rows * kPanelRowBytes : 0;
  struct Cursor {
    StageRing ring;
    int column, panel;
  };
  const auto advance = [&](Cursor& at) {
    at.ring.advance();
    if (++at.panel == weights.panels) at = {at.ring, at.column + kWidth, 0};
  };
  const auto copy_weights = [&](const Cursor& at) {
    const int bytes = min(kWidth, weights.matrix.rows - at.column) * kPanelRowBytes;
    expect_copies(at.ring.full(), bytes + input_bytes);
    copy_tile(at.ring.tile() + input_bytes, weights.matrix.at(at.column, at.panel * kPanelColumns),
              bytes, at.ring.full());
  };

  Cursor at{ring, work.first_column, 0};
  if constexpr (Input::kStreamed) {
    for (Cursor early = at; early.ring.parity == 0 && early.column < work.end_column;
         advance(early)) {
      copy_weights(early);
    }
    await_inputs();
  }
  for (int issued = 0; at.column < work.end_column; ++issued, advance(at)) {
    const bool reused = issued >= ring.count;
    if (reused) await_phase(at.ring.empty(), at.ring.parity ^ 1);
    if (reused || !Input::kStreamed) copy_weights(at);
    if constexpr (Input::kStreamed) {
      copy_tile(at.ring.tile(), gemm.input.panels.at(work.first_row, at.panel * kPanelColumns),
                input_bytes, at.ring.full());
    }
    copies_issued(at.ring.full());
  }
  close_copy_group();
  await_copy_groups<0>();
}

// The accumulator that holds feature `i` of the octet of a row and a group of 32 features.
__device__ constexpr int sum_index(int group, int row, int i) {
  return 16 * group + i / 2 * 4 + 2 * row + i % 2;
}

template <int kWidth>
__device__ void start_at_bias(float (&sums)[kWidth / 2], const float* bias) {
#pragma unroll
  for (int group = 0; group < kWidth / kFeatureGroup; ++group) {
    const Octet octet = Octet::load_constant(bias + group * kFeatureGroup);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      sums[sum_index(group, 0, i)] = octet[i];
      sums[sum_index(group, 1, i)] = octet[i];
    }
  }
}

template <int kWidth, typename Input, typename Output>
__device__ void multiply_panels(float (&sums)[kWidth / 2], const Gemm<Input, Output>& gemm,
                                uint32_t resident, int warpgroup, StageRing& ring) {
  const int input_bytes = Input::kStreamed ? gemm.tiling.rows * kPanelRowBytes : 0;
  auto walk = gemm.input.walk(resident, gemm.tiling.rows, warpgroup);
  const bool releases = threadIdx.x % 32 == 0;
  uint32_t previous = 0;
  pin(sums);
  begin_products();
  // If the loop could be skipped, ptxas would run the products one at a time.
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
      add_product<kWidth>(sums, inputs[step], {ring.tile() + input_bytes + 32 * step});
    }
    close_products();
    await_products<1>();
    if (panel > 0 && releases) arrive(previous);
    previous = ring.empty();
    ring.advance();
  } while (++panel < gemm.weights.panels);
  await_products<0>();
  pin(sums);
  if (releases) arrive(previous);
}

template <int kWidth, int kWarpgroups, typename Input, typename Output>
__device__ void compute_tiles(const Gemm<Input, Output>& gemm, const BlockWork& work,
                              unsigned char* resident, StageRing ring) {
  constexpr int kUnit = Output::kGroups * kFeatureGroup;
  constexpr int kUnits = kWidth / kUnit;
  constexpr bool kLoadsEarly = kUnits == 1 || Output::kLoadsAhead;
  constexpr int kStaggerBarrier = 1 + kWarpgroups;
  const Output& output = gemm.output;
  const int warpgroup = __shfl_sync(kWholeWarp, threadIdx.x / kWarpgroupThreads, 0);
  const int warp_row = threadIdx.x / 32 * 16;
  const int octet = threadIdx.x % 4 * 8;
  const int end_row = min(gemm.rows, work.first_row + gemm.tiling.rows);
  const bool warp_has_rows = work.first_row + warp_row < end_row;

  typename Output::Row rows[2];
  bool present[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = work.first_row + warp_row + threadIdx.x % 32 / 4 + 8 * half;
    present[half] = row < end_row;
    rows[half] = output.row(min(row, end_row - 1));
  }
  float sums[kWidth / 2];
  start_at_bias<kWidth>(sums, gemm.weights.bias + work.first_column + octet);
  typename Output::Operands operands;
  if (kLoadsEarly && !Output::kLoadsAhead) operands = output.load(rows, work.first_column + octet);
  gemm.input.load(resident, work.first_row, end_row, gemm.tiling.rows, warpgroup);

  // Half a tile apart, one warpgroup multiplies while the other stores.
  const bool staggered = kWarpgroups == 2 && gemm.tiling.staggered;
  if (staggered && warpgroup == 1) sync_threads(kStaggerBarrier, 2 * kWarpgroupThreads);

  for (int column = work.first_column; column < work.end_column; column += kWidth) {
    const bool first = column == work.first_column;
    if (!first) start_at_bias<kWidth>(sums, gemm.weights.bias + column + octet);
    if (kLoadsEarly && (Output::kLoadsAhead || !first)) {
      operands = output.load(rows, column + octet);
    }
    multiply_panels<kWidth>(sums, gemm, shared_address(resident), warpgroup, ring);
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
      if (Output::kLoadsAhead && unit + 1 < kUnits && feature + kUnit < work.end_column) {
        operands = output.load(rows, feature + kUnit);
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Octet values[Output::kGroups];
#pragma unroll
        for (int i = 0; i < 8 * Output::kGroups; ++i) {
          values[i / 8][i % 8] = sums[sum_index(unit * Output::kGroups + i / 8, half, i % 8)];
        }
        output.store(rows[half], present[half], feature, values, current, half);
      }
    }
  }
}

template <int kWidth, int kWarpgroups, typename Input, typename Output>
__global__ void __launch_bounds__(kWarpgroups* kWarpgroupThreads + 32, 3 - kWarpgroups)
    gemm_kernel(const __grid_constant__ Gemm<Input, Output> gemm) {
  extern __shared__ __align__(1024) unsigned char shared[];
  release_next_kernel();
  const Tiling& tiling = gemm.tiling;
  unsigned char* resident = shared + kBarrierBytes;
  const StageRing ring{shared_address(shared), shared_address(resident) + gemm.resident_bytes,
                       tiling.stages,
                       (kWidth + (Input::kStreamed ? tiling.rows : 0)) * kPanelRowBytes};
  if (threadIdx.x < ring.count) {
    init_barrier(ring.barriers + 16 * threadIdx.x, kCopyArrivals);
    init_barrier(ring.barriers + 16 * threadIdx.x + 8, 4 * kWarpgroups);
    publish_shared_writes();
  }
  __syncthreads();

  // Blocks that share rows are neighbours, so they find each other's input in L2.
  const int columns = tiling.tiles_per_block * kWidth;
  const int column_blocks = divide_up(gemm.weights.matrix.rows, columns);
  const int first_column = blockIdx.x % column_blocks * columns;
  const BlockWork work{static_cast<int>(blockIdx.x / column_blocks) * tiling.rows, first_column,
                       min(first_column + columns, gemm.weights.matrix.rows)};
  if (__shfl_sync(kWholeWarp, threadIdx.x / kWarpgroupThreads, 0) == kWarpgroups) {
    stream_stages<kWidth>(gemm, work, ring);
  } else {
    compute_tiles<kWidth, kWarpgroups>(gemm, work, resident, ring);
  }
}

template <int kTileWidth, int kTileWarpgroups>
struct Tile {
  static constexpr int kWidth = kTileWidth;
  static constexpr int kWarpgroups = kTileWarpgroups;
};

// Runs the product with whichever of the compiled `Tiles` suits its shape.
template <typename... Tiles, typename Input, typename Output>
void launch_gemm(Stream& stream, const Weights& weights, int rows, const Input& input,
                 const Output& output) {
  const GemmShape shape{.rows = rows,
                        .columns = weights.matrix.rows,
                        .panels = weights.panels,
                        .input = Input::kKind,
                        .resident_row_bytes = input.resident_row_bytes()};
  const Tiling tiling =
      choose_tiling(shape, {TileSize{Tiles::kWidth, Tiles::kWarpgroups}...}, stream.limits());
  const Gemm<Input, Output> gemm{weights, tiling, rows, resident_bytes(shape, tiling),
                                 input,   output};
  const LaunchShape launch{static_cast<unsigned>(block_count(shape, tiling)),
                           tiling.tile.warpgroups * kWarpgroupThreads + 32,
                           shared_bytes(shape, tiling)};
  const auto try_tile = [&](auto tile) {
    using Chosen = decltype(tile);
    if (tiling.tile.width == Chosen::kWidth && tiling.tile.warpgroups == Chosen::kWarpgroups) {
      stream.launch(gemm_kernel<Chosen::kWidth, Chosen::kWarpgroups, Input, Output>, launch, gemm);
    }
  };
  (try_tile(Tiles{}), ...);
}

}  // namespace worldgen::gpu
