#pragma once

// How Hopper's GEMMs fetch their operands: one warp streams panels through a ring of stages in
// shared memory. It starts before the previous kernel ends, so with few rows all weights are there
// when the input is.

#include "gpu/kernels/gemm/gemm_parts.cuh"

namespace worldgen::gpu {

// Where a thread is in the ring of stages. Each stage has a `full` and an `empty` barrier, and if
// int4 is expanded there, one for when the packed weights have `landed`.
struct StageRing {
  uint32_t barriers, tiles;
  int count, bytes;
  int stage = 0, parity = 0;

  __device__ uint32_t full() const { return barriers + 16 * stage; }
  __device__ uint32_t empty() const { return full() + 8; }
  __device__ uint32_t landed() const { return full() + 16 * (kMaxInt4Stages + 1); }
  __device__ uint32_t tile() const { return tiles + stage * bytes; }
  // A whole warp has read the stage whose `empty` barrier this is.
  template <bool kPairs>
  __device__ static void release(uint32_t barrier) {
    if (threadIdx.x % 32 >= (kPairs ? 2 : 1)) return;
    kPairs ? arrive_in_pair(barrier) : arrive(barrier);
  }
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
  int fetched_bytes = input_bytes;
  if constexpr (Tile::kSize.rows > kMaxTileRows)
    fetched_bytes = min(input_bytes, (gemm.input.panels.rows - work.first_row) * kPanelRowBytes);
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
      constexpr bool kExpands = Tile::kExpanders > 0;
      const uint32_t factors = to + (kExpands ? kWidth * kPanelRowBytes : 0);
      const uint32_t barrier = kExpands ? at.ring.landed() : at.ring.full();
      expect_copies(barrier, kPanelRowBytes + bytes + (kExpands ? 0 : fetched_bytes));
      copy_tile(factors, weights.input_factors + panel_of(at) * kPanelColumns, kPanelRowBytes,
                barrier, for_input);
      copy(Shared::kWeights, factors + kPanelRowBytes,
           reinterpret_cast<const Bf16*>(weights.block(panel_of(at), at.column)), bytes, barrier);
      if (kExpands) expect_copies(at.ring.full(), fetched_bytes);
    } else {
      expect_copies(at.ring.full(), bytes + fetched_bytes);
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
           fetched_bytes, at.ring.full());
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

}  // namespace worldgen::gpu
