#pragma once

// Attention for large frames on every card but Hopper, within 99 KB of shared memory. A Tile has
// the arithmetic of one warp's queries.
//
// All threads copy chunks of keys and values into three stages. The warps that a block's queries do
// not need share out each chunk's keys, and their results are merged at the end.

#include "gpu/kernels/attention/ring_blocks.cuh"

namespace worldgen::gpu {

constexpr int kRingStages = 3;

// A stage is [keys and values][Tile::kPanels][Tile::kChunkKeys][a key's bytes in one panel].
template <typename Tile>
struct Stages {
  static constexpr int kRowBytes = Tile::kKeyBytes / Tile::kPanels;
  static constexpr int kPanelBytes = Tile::kChunkKeys * kRowBytes;
  static constexpr int kBytes = 2 * Tile::kPanels * kPanelBytes;
  uint32_t first;
  VisibleKeys ring;
  int ring_tokens;

  __device__ uint32_t of(unsigned chunk) const { return first + chunk % kRingStages * kBytes; }

  // Past the last key a bf16 ring may hold NaN, or end. Zeros are copied instead.
  __device__ void fetch(int chunk) const {
    const int key = chunk * Tile::kChunkKeys, own = 16 * threadIdx.x;
    const char* from = ring.keys + ring.place(key) * kRowBytes;
    if (key < ring.count) {
#pragma unroll
      for (int byte = 0; byte < kBytes; byte += 16 * kRingThreads) {
        const int offset = byte % kPanelBytes + own, panel = byte / kPanelBytes;
        const bool present = !Tile::kMayEndEarly || offset < (ring.count - key) * kRowBytes;
        copy_16(of(chunk) + byte + own,
                from + panel / Tile::kPanels * ring.to_values +
                    panel % Tile::kPanels * ring_tokens * kRowBytes + (present ? offset : 0),
                present);
      }
    }
    close_copy_group();
  }
};

// For load_matrices(): 16 rows of an operand on the right, from `first` on, as two of 8.
__device__ inline uint32_t right_rows(const Operand& operand, int first) {
  const int lane = threadIdx.x % 32;
  return row_address(operand, lane / 16 * 8 + lane % 8, lane / 8 % 2) +
         first / 8 * operand.row_step;
}

template <typename Tile, int kRows>
__device__ void attend_block(const RingPlan& job, const BlockQueries& block) {
  extern __shared__ __align__(1024) unsigned char shared[];
  constexpr int kRowWarps = kRows / Tile::kRows, kKeyGroups = kRingThreads / 32 / kRowWarps;
  constexpr int kKeys = Tile::kChunkKeys / kKeyGroups;
  const int warp = warp_uniform(threadIdx.x / 32);
  const int group = warp / kRowWarps, row = warp % kRowWarps * Tile::kRows + threadIdx.x % 32 / 4;
  const Stages<Tile> stages{shared_address(shared), VisibleKeys(job, block.head, Tile::kKeyBytes),
                            job.layer.ring_tokens};
  await_inputs();
  for (int chunk = 0; chunk + 1 < kRingStages; ++chunk) stages.fetch(chunk);
  Tile tile;
  tile.load(job, block, block.first_row + row);

#pragma unroll 1
  for (int chunk = 0; chunk * Tile::kChunkKeys < stages.ring.count; ++chunk) {
    await_copy_groups<kRingStages - 2>();
    __syncthreads();
    stages.fetch(chunk + kRingStages - 1);
    const int keys = stages.ring.count - chunk * Tile::kChunkKeys - group * kKeys;
    if (keys > 0) tile.template add<kKeys>(stages.of(chunk), group * kKeys, keys);
  }

  static_assert(kKeyGroups * kRows * Results<Tile::kHeadSize>::kRowFloats * 4 <=
                kRingStages * stages.kBytes);
  finish_block<kRows, kKeyGroups>(tile, group, row, shared, job, block);
}

template <typename Tile>
__global__ void __launch_bounds__(kRingThreads, 1)
    attend_ring(const __grid_constant__ RingPlan job) {
  release_next_kernel();
  const BlockQueries block = job.queries_of_block();
  if (job.sequence().state == nullptr || block.first_row >= block.end_row) return await_inputs();
  job.is_whole() ? attend_block<Tile, kWholeRows>(job, block)
                 : attend_block<Tile, kWholeRows / 2>(job, block);
}

template <typename Tile>
void launch_ring_walk(Stream& stream, const AttentionJob& job) {
  const RingPlan plan(job);
  stream.launch(attend_ring<Tile>, {plan.grid(), kRingThreads, kRingStages * Stages<Tile>::kBytes},
                plan);
}

}  // namespace worldgen::gpu
