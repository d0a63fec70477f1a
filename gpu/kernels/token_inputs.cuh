#pragma once

// The two Inputs of gemm.cuh whose rows are tokens.

#include "gpu/kernels/gemm.cuh"
#include "gpu/kernels/launches.h"

namespace worldgen::gpu {

// bf16 panels that an earlier kernel wrote.
struct StreamedPanels {
  static constexpr InputKind kKind = InputKind::kStreamed;
  static constexpr bool kStreamed = true;
  Panels panels;

  struct Walk {
    uint32_t offset;
    __device__ Operand next(uint32_t stage, int /*panel*/, int step) const {
      return {stage + offset + 32 * step};
    }
  };

  int resident_row_bytes() const { return 0; }
  __device__ void load(unsigned char* /*resident*/, int /*first_row*/, int /*end_row*/,
                       int /*tile_rows*/, int /*warpgroup*/) const {
    await_inputs();
  }
  __device__ Walk walk(uint32_t /*resident*/, int /*tile_rows*/, int warpgroup) const {
    return {static_cast<uint32_t>(warpgroup) * 64 * kPanelRowBytes};
  }
};

// The fp32 residual, normed, modulated and rounded into shared memory, where it stays for all the
// block's column tiles. Eight threads take a row, each one octet of every panel.
struct NormedResidual : NormedInput {
  static constexpr InputKind kKind = InputKind::kNormed;
  static constexpr bool kStreamed = false;
  static constexpr int kHeldPanels = 6;  // kept in registers; a wider row's rest is read twice

  struct Walk {
    uint32_t first, panel_bytes;
    __device__ Operand next(uint32_t /*stage*/, int panel, int step) const {
      return {first + panel * panel_bytes + 32 * step};
    }
  };

  int resident_row_bytes() const { return residual.stride * 2; }

  __device__ Walk walk(uint32_t resident, int tile_rows, int warpgroup) const {
    return {resident + warpgroup * 64 * kPanelRowBytes,
            static_cast<uint32_t>(tile_rows) * kPanelRowBytes};
  }

  __device__ void load(unsigned char* resident, int first_row, int end_row, int tile_rows,
                       int warpgroup) const {
    const Panels tile{reinterpret_cast<Bf16*>(resident), tile_rows};
    const int thread = threadIdx.x % kWarpgroupThreads;
    const int begin = warpgroup * 64 + thread / 8;
    const int end = min(tile_rows, warpgroup * 64 + 64);
    const auto lane_of = [&](int tile_row) -> const Lane& {
      return batch.lanes[min(first_row + tile_row, end_row - 1) / batch.tokens];
    };
    const float* scales = scale.of(lane_of(begin));
    const float* shifts = shift.of(lane_of(begin));
    for (int column = thread % 8 * 32; column < residual.stride; column += 8 * 32) {
      prefetch(scales + column);
      prefetch(shifts + column);
    }
    await_inputs();
    for (int tile_row = begin; tile_row < end; tile_row += kWarpgroupThreads / 8) {
      if (tile_row != begin) {
        scales = scale.of(lane_of(tile_row));
        shifts = shift.of(lane_of(tile_row));
      }
      norm_row(residual.at(min(first_row + tile_row, end_row - 1), 0), scales, shifts, tile,
               tile_row);
    }
    publish_shared_writes();
    sync_threads(1 + warpgroup, kWarpgroupThreads);
  }

  __device__ void norm_row(const float* source, const float* scales, const float* shifts,
                           const Panels& tile, int tile_row) const {
    const int first = threadIdx.x % 8 * 8;
    const int rest = first + kHeldPanels * kPanelColumns;
    // A narrower row repeats its last panel, which keeps all the loads free of branches.
    const auto column_of = [&](int panel) {
      return first + min(panel * kPanelColumns, residual.stride - kPanelColumns);
    };
    Octet held[kHeldPanels];
#pragma unroll
    for (int panel = 0; panel < kHeldPanels; ++panel) {
      held[panel] = Octet::load(source + column_of(panel));
    }
    float sum = 0;
    float squares = 0;
#pragma unroll
    for (int panel = 0; panel < kHeldPanels; ++panel) {
      if (panel * kPanelColumns < residual.stride) held[panel].add_moments(sum, squares);
    }
#pragma unroll 1
    for (int column = rest; column < residual.stride; column += kPanelColumns) {
      Octet::load(source + column).add_moments(sum, squares);
    }
    const Moments moments(sum_across<8>(sum), sum_across<8>(squares), __frcp_rn(features), epsilon,
                          centred);
    const auto finish = [&](const Octet& values, int column) {
      values
          .normed(moments, Octet::load_constant(scales + column),
                  Octet::load_constant(shifts + column))
          .store(tile.at(tile_row, column));
    };
#pragma unroll
    for (int panel = 0; panel < kHeldPanels; ++panel) finish(held[panel], column_of(panel));
#pragma unroll 1
    for (int column = rest; column < residual.stride; column += kPanelColumns) {
      finish(Octet::load(source + column), column);
    }
  }
};

}  // namespace worldgen::gpu
