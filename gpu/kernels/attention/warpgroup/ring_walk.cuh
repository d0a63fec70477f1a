#pragma once

// Attention for large frames, on Hopper's warpgroup instructions. A Tile has the arithmetic.
//
// A warpgroup keeps 64 queries in registers and walks over the ring in chunks, which the copy
// engine brings in as they lie. While it turns one chunk's scores into weights, the tensor cores
// apply the chunk before to its values, and to a column of ones for the weights' sum.
//
// In a whole item the two warpgroups share each chunk, and alternate at the tensor cores. In half
// of one they take the chunks in turn. An item's two blocks share their copies.

#include "gpu/kernels/attention/ring_blocks.cuh"

namespace worldgen::gpu {

constexpr int kRingBarrierBytes = 1024;

// A key group's stages, which hold its chunks in turn: keys, then values.
template <typename Tile, int kKeyGroups>
struct Chunks {
  static constexpr int kStages = Tile::kStages / kKeyGroups;
  static constexpr int kBytes = kWideChunkKeys * Tile::kKeyBytes;
  uint32_t barriers, tiles;
  VisibleKeys ring;
  int group, count;
  bool passing;

  __device__ int first_key(int chunk) const {
    return (chunk * kKeyGroups + group) * kWideChunkKeys;
  }
  __device__ int keys_from(int chunk) const { return ring.count - first_key(chunk); }
  __device__ uint32_t full(unsigned chunk) const { return barriers + 16 * (chunk % kStages); }
  __device__ uint32_t empty(unsigned chunk) const { return full(chunk) + 8; }
  __device__ static int parity(unsigned chunk) { return chunk / kStages % 2; }
  __device__ uint32_t keys(unsigned chunk) const {
    return tiles + chunk % kStages * Tile::kStageBytes;
  }
  __device__ uint32_t values(unsigned chunk) const { return keys(chunk) + kBytes; }

  __device__ void release(int chunk) const {
    // A block must outlive the other's arrivals, so there are none that it does not wait for.
    if (chunk < 0 || chunk + kStages >= count || threadIdx.x % 32 >= 2) return;
    arrive_in_pair(empty(chunk));
  }

  // One warp calls this.
  __device__ void fetch(int chunk) const {
    if (chunk >= count) return;
    if (chunk >= kStages) await_phase(empty(chunk), parity(chunk) ^ 1);
    const char* from = ring.keys + ring.place(first_key(chunk)) * Tile::kKeyBytes;
    expect_copies(full(chunk), 2 * kBytes);
    copy_for_pair(keys(chunk), reinterpret_cast<const Bf16*>(from), kBytes, full(chunk),
                  cache_policy(passing));
    copy_for_pair(values(chunk), reinterpret_cast<const Bf16*>(from + ring.to_values), kBytes,
                  full(chunk), cache_policy(passing));
  }
};

template <typename Tile, int kKeyGroups>
__device__ void walk_ring(Tile& tile, const Chunks<Tile, kKeyGroups>& chunks,
                          uint32_t end_of_stages, int warpgroup, bool fetches) {
  constexpr bool kTakesTurns = kKeyGroups == 1;
  // A stage that the other warpgroup reads too is refilled a chunk later, when that has left it.
  constexpr int kLag = kTakesTurns ? 3 : 2;
  if (chunks.count == 0) return;
  await_phase(chunks.full(0), 0);
  tile.start_scores(chunks.keys(0));
  await_products<0>();
  tile.weigh(chunks.keys_from(0));
  if (kTakesTurns && warpgroup == 1 && chunks.count > 1) signal_threads(1, kRingThreads);
#pragma unroll 1
  for (int chunk = 1; chunk < chunks.count; ++chunk) {
    await_phase(chunks.full(chunk), chunks.parity(chunk));
    // At the end of the loop, ptxas would move this wait ahead of the weighing.
    await_products<0>();
    tile.pack_weights();
    if (kTakesTurns) sync_threads(1 + warpgroup, kRingThreads);
    tile.start_scores(chunks.keys(chunk));
    tile.start_sums(chunks.values(chunk - 1), end_of_stages);
    if (kTakesTurns && (warpgroup == 0 || chunk + 1 < chunks.count))
      signal_threads(2 - warpgroup, kRingThreads);
    chunks.release(chunk - 2);
    if (fetches && chunk >= kLag) chunks.fetch(chunk - kLag + chunks.kStages);
    __syncwarp();
    await_products<1>();
    tile.weigh(chunks.keys_from(chunk));
  }
  await_products<0>();
  tile.pack_weights();
  tile.start_sums(chunks.values(chunks.count - 1), end_of_stages);
  await_products<0>();
  tile.finish();
}

// A short ring is over before the stages could hide the latency of memory. So the blocks that read
// it ask for all of it at once, in pieces.
template <int kKeyBytes>
__device__ void prefetch_share(const RingPlan& job, const VisibleKeys& ring) {
  constexpr int kPieceBytes = 2048;
  const int sharers = 2 * job.layer.query_group;
  const int first = (threadIdx.x / 2 * sharers + blockIdx.x % sharers) * kPieceBytes;
  if (first >= ring.count * kKeyBytes) return;
  prefetch(ring.keys + first + threadIdx.x % 2 * ring.to_values, kPieceBytes);
}

template <typename Tile, int kKeyGroups>
__device__ void attend_block(const RingPlan& job) {
  extern __shared__ __align__(1024) unsigned char shared[];
  using Own = Chunks<Tile, kKeyGroups>;
  constexpr int kRows = kWholeRows / kKeyGroups;
  if (threadIdx.x < Tile::kStages) {
    init_barrier(shared_address(shared) + 16 * threadIdx.x, 1);
    init_barrier(shared_address(shared) + 16 * threadIdx.x + 8, 2 * kRows / 16);
    publish_barriers();
  }
  Tile::write_ones(shared + kRingBarrierBytes);
  publish_shared_writes();
  __syncthreads();
  sync_pair();

  const int warp = warp_uniform(threadIdx.x / 32);
  const int group = warp / (kRows / 16), row = warp % (kRows / 16) * 16 + threadIdx.x % 32 / 4;
  const bool fetches = warp % (kRows / 16) == 0;
  const BlockQueries block = job.queries_of_block();
  const VisibleKeys ring(job, block.head, Tile::kKeyBytes);
  const uint32_t tiles = shared_address(shared) + kRingBarrierBytes;
  const Own chunks{shared_address(shared) + 16 * Own::kStages * group,
                   tiles + group * Own::kStages * Tile::kStageBytes,
                   ring,
                   group,
                   divide_up(divide_up(ring.count, kWideChunkKeys) - group, kKeyGroups),
                   job.items_a_head <= 2};
  if (kKeyGroups == 2 && job.halves == 1) prefetch_share<Tile::kKeyBytes>(job, ring);
  await_inputs();
  // The queries would queue behind any more than one chunk.
  if (fetches) chunks.fetch(0);
  __syncwarp();

  Tile tile;
  tile.load(job, block, block.first_row + row);
  for (int chunk = 1; fetches && chunk < Own::kStages; ++chunk) chunks.fetch(chunk);
  __syncwarp();
  walk_ring(tile, chunks, tiles + Tile::kStages * Tile::kStageBytes, warp / 4, fetches);
  finish_block<kRows, kKeyGroups>(tile, group, row, shared + kRingBarrierBytes, job, block);
}

template <typename Tile>
__global__ void __launch_bounds__(kRingThreads, 1)
    attend_ring(const __grid_constant__ RingPlan job) {
  release_next_kernel();
  if (job.sequence().state == nullptr) return await_inputs();
  job.is_whole() ? attend_block<Tile, 1>(job) : attend_block<Tile, 2>(job);
}

template <typename Tile>
void launch_ring_walk(Stream& stream, const AttentionJob& job) {
  const RingPlan plan(job);
  stream.launch(attend_ring<Tile>,
                {plan.grid(), kRingThreads, kRingBarrierBytes + Tile::kSharedBytes, true}, plan);
}

}  // namespace worldgen::gpu
