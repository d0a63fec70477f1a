#pragma once

// How attention over large frames is cut into blocks, and how a block finishes. All of it follows
// from one world's shape, never from the batch.
//
// An item is 256 queries of one head, for two blocks. Where the last items would leave most of the
// device idle, each is halved: a block then has 64 queries, and twice the groups of warps that
// share out the keys. blockIdx is (block of an item or of half of one, world).

#include "gpu/kernels/attention/launches.h"
#include "gpu/kernels/common/tile_engine.cuh"

namespace worldgen::gpu {

constexpr int kRingThreads = 256, kWholeRows = 128;

// A block's queries, as rows of the batch.
struct BlockQueries {
  int head, first_row, end_row;
};

struct RingPlan : AttentionJob {
  int items_a_head, whole_items, halves, blocks;

  explicit RingPlan(const AttentionJob& job) : AttentionJob(job) {
    constexpr int kItemsAWave = 66;  // fixed, so that all cards sum alike
    items_a_head = divide_up(rows(), 2 * kWholeRows);
    halves = rows() <= kWholeRows ? 1 : 2;
    const int items = items_a_head * layer.query_heads(), left = items % kItemsAWave;
    const int halved = halves == 1 ? items : 2 * left <= kItemsAWave ? left : 0;
    whole_items = items - halved;
    blocks = 2 * (whole_items + halved * halves);
  }
  dim3 grid() const { return dim3(blocks, batch.sequence_count / chunk); }

  __host__ __device__ int rows() const { return chunk * batch.tokens; }
  __device__ const Sequence& sequence() const { return batch.sequences[blockIdx.y * chunk]; }
  __device__ bool is_whole() const { return blockIdx.x < 2 * whole_items; }

  __device__ BlockQueries queries_of_block() const {
    const int later = blockIdx.x / 2 - whole_items, second = blockIdx.x % 2;
    const int item = is_whole() ? blockIdx.x / 2 : whole_items + later / halves;
    const int row = item % items_a_head * 2 * kWholeRows +
                    (is_whole() ? 2 * second : later % halves * 2 + second) * (kWholeRows / 2);
    const int first = blockIdx.y * rows();
    return {item / items_a_head, first + row, first + rows()};
  }
};

// The keys and values that one head of queries sees.
struct VisibleKeys {
  const char* keys;
  size_t to_values;  // in bytes
  int count;
  int first_own, own_count, detour;

  __device__ VisibleKeys(const RingPlan& job, int head, int key_bytes) {
    const LayerView& layer = job.layer;
    const Sequence& sequence = job.sequence();
    const RingView& ring = sequence.rings[layer.ring];
    keys = reinterpret_cast<const char*>(sequence.state + layer.keys) +
           static_cast<size_t>(head / layer.query_group) * layer.ring_tokens * key_bytes;
    to_values = (layer.values - layer.keys) * sizeof(Bf16);
    count = warp_uniform(ring.visible_slots * layer.tokens);
    first_own = sequence.own_slots[layer.ring] * layer.tokens;
    own_count = layer.tokens;
    detour = ring.write_slot * layer.tokens - first_own;
  }

  // Where in the ring a key lies; see Sequence::own_slots.
  __device__ int place(int key) const {
    return key + (unsigned(key - first_own) < unsigned(own_count) ? detour : 0);
  }
};

// A thread's part of 16 queries, as an operand. It has `row` and the one 8 below.
template <int kCount>
__device__ void load_queries(uint32_t (&queries)[kCount], const RingPlan& job,
                             const BlockQueries& block, int row, float scale) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const uint32_t pair = *reinterpret_cast<const uint32_t*>(
        job.queries.at(min(row + i % 2 * 8, block.end_row - 1),
                       block.head * 4 * kCount + i / 2 * 8 + threadIdx.x % 4 * 2));
    queries[i] = pack_bf16(from_bf16(pair) * scale, from_bf16(pair >> 16) * scale);
  }
}

// In shared memory, [key group][row]: a query's sums, then its shift and its total weight.
template <int kHeadSize>
struct Results {
  static constexpr int kRowFloats = kHeadSize + 8;
  float* rows;

  template <int kCount>
  __device__ void store(int row, const float (&sums)[kCount], const float (&shifts)[2],
                        const float (&totals)[2]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      auto* to = reinterpret_cast<float2*>(rows + (row + 8 * half) * kRowFloats);
#pragma unroll
      for (int i = 0; i < kHeadSize / 8; ++i)
        to[4 * i + threadIdx.x % 4] = {sums[4 * i + 2 * half], sums[4 * i + 2 * half + 1]};
      to[kHeadSize / 2] = {shifts[half], totals[half]};
    }
  }

  template <int kRows, int kKeyGroups>
  __device__ void merge(const RingPlan& job, const BlockQueries& block) const {
    constexpr int kOctets = kHeadSize / 8;
    for (int i = threadIdx.x; i < min(kRows, block.end_row - block.first_row) * kOctets;
         i += kRingThreads) {
      const float* own = rows + i / kOctets * kRowFloats;
      float shift = -INFINITY, total = 0;
#pragma unroll
      for (int group = 0; group < kKeyGroups; ++group)
        shift = fmaxf(shift, own[group * kRows * kRowFloats + kHeadSize]);
      Octet sums{};
#pragma unroll
      for (int group = 0; group < kKeyGroups; ++group, own += kRows * kRowFloats) {
        const float factor = kKeyGroups == 1 ? 1 : fast_exp2(own[kHeadSize] - shift);
        const Octet part = Octet::load(own + i % kOctets * 8);
#pragma unroll
        for (int j = 0; j < 8; ++j) sums[j] = fmaf(factor, part[j], sums[j]);
        total = fmaf(factor, own[kHeadSize + 1], total);
      }
      sums = sums * __fdividef(1, total);
      const int row = block.first_row + i / kOctets;
      const int column = block.head * kHeadSize + i % kOctets * 8;
      job.fp8_output ? sums.store_fp8(job.output, row, column)
                     : sums.store(job.output.at(row, column));
    }
  }
};

// All threads call this after their last chunk. The results reuse the stages' `memory`.
template <int kRows, int kKeyGroups, typename Tile>
__device__ void finish_block(const Tile& tile, int group, int row, void* memory,
                             const RingPlan& job, const BlockQueries& block) {
  const Results<Tile::kHeadSize> results{static_cast<float*>(memory)};
  __syncthreads();
  tile.store(results, group * kRows + row);
  __syncthreads();
  results.template merge<kRows, kKeyGroups>(job, block);
}

// In each ring_walk.cuh.
template <typename Tile>
void launch_ring_walk(Stream& stream, const AttentionJob& job);

}  // namespace worldgen::gpu
