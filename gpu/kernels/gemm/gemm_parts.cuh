#pragma once

// What both kernels of gemm.cuh are made of.
//
// An Input either is streamed beside the weights (`panels`), or fills shared memory once (`load`)
// and gives a `walk` over its 16-column operands. An Output describes a `Row`, may `load` operands
// for a thread's two rows, and `store`s kGroups octets of one row that lie 32 features apart.

#include "gpu/kernels/common/tile_engine.cuh"
#include "gpu/kernels/gemm/tiling.h"

namespace worldgen::gpu {

template <typename Input, typename Output>
struct Gemm {
  Weights weights;
  Tiling tiling;
  int rows;
  int resident_bytes;
  int panels;  // of a split
  Input input;
  Output output;
};

template <typename... Tiles>
struct TileList {};

// Defaults for an Input. It may give each row a bias of its own, and a factor for its results.
struct PlainInput {
  static constexpr bool kFp8 = false;
  static constexpr bool kBiased = true;
  struct Row {
    const float* bias;
    static constexpr float factor = 1;
  };

  int splits() const { return 1; }
  int resident_row_bytes() const { return 0; }
  __device__ Row row(int /*index*/, const Weights& weights) const { return {weights.bias}; }
  // These two come after the wait for earlier kernels.
  template <typename AnyRow>
  __device__ void measure(AnyRow (&/*rows*/)[2]) const {}
  template <int kCount, typename AnyRow>
  __device__ void adjust_bias(float (&/*sums*/)[kCount], const AnyRow (&/*rows*/)[2],
                              int /*feature*/) const {}
  // Before the first GEMM.
  __device__ void await_load(const unsigned char* /*resident*/) const {}
  // One warp calls this when it has nothing left to do.
  __device__ void look_ahead() const {}
};

// When an Output's operands are fetched.
enum class Loads {
  kConstants,  // at any time
  kAhead,      // during the GEMM, and then while the octet before is stored
  kLate,       // only when they are needed
};

// Defaults for an Output.
struct PlainOutput {
  static constexpr int kGroups = 1;
  static constexpr Loads kLoads = Loads::kConstants;
  struct Operands {};

  template <typename Row>
  __device__ Operands load(const Row (&/*rows*/)[2], int /*column*/) const {
    return {};
  }
};

struct StoreFloats : PlainOutput {
  using Row = float*;
  Rows<float> target;
  bool with_silu;

  __device__ Row row(int index) const { return target.at(index, 0); }
  __device__ void store(Row row, bool present, int feature, Octet (&values)[1], Operands /*none*/,
                        int /*half*/) const {
#pragma unroll
    for (float& value : values[0].v) value = with_silu ? silu(value) : value;
    if (present) values[0].store(row + feature);
  }
};

// A block's share of the GEMM.
struct BlockWork {
  int first_row, first_column, end_column;
};

// Blocks that share rows are neighbours, so they find each other's input in L2. A pair that shares
// weights is one above the other.
template <typename Tile>
__device__ BlockWork block_work(const Tiling& tiling, int all_columns) {
  const int columns = tiling.tiles_per_block * Tile::kWidth;
  const int column_blocks = divide_up(all_columns, columns);
  const int stacked = Tile::kPairs && tiling.shared == Shared::kWeights ? 2 : 1;
  const int index = blockIdx.x / stacked;
  const int first_column = index % column_blocks * columns;
  const int row_block = index / column_blocks * stacked + blockIdx.x % stacked;
  return {row_block * tiling.rows, first_column, min(first_column + columns, all_columns)};
}

// Of kGroups groups from `first_group` on; `feature` is this thread's first in the tile.
template <int kGroups, int kCount, typename Row>
__device__ void start_at_bias(float (&sums)[kCount], const Row (&rows)[2], int feature,
                              int first_group = 0) {
#pragma unroll
  for (int group = first_group; group < first_group + kGroups; ++group) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Octet octet = Octet::load_constant(rows[half].bias + feature + group * kFeatureGroup);
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[sum_index(group, half, i)] = octet[i];
    }
  }
}

// Finishes the `unit`th run of kGroups groups, in both of a thread's rows.
template <typename Output, int kCount, typename Source>
__device__ void store_unit(const Output& output, const float (&sums)[kCount], int unit, int feature,
                           const Source (&sources)[2], const typename Output::Row (&rows)[2],
                           const bool (&present)[2], const typename Output::Operands& operands) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    Octet values[Output::kGroups];
#pragma unroll
    for (int i = 0; i < 8 * Output::kGroups; ++i) {
      values[i / 8][i % 8] =
          sums[sum_index(unit * Output::kGroups + i / 8, half, i % 8)] * sources[half].factor;
    }
    output.store(rows[half], present[half], feature, values, operands, half);
  }
}

}  // namespace worldgen::gpu
