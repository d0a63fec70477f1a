// Attention with heads of 128 over a long ring, on Hopper's warpgroup instructions.
//
// A block takes 128 queries of one head, from all frames of a chunk alike. Each of two warpgroups
// keeps 64 of them in registers, and they take turns at the tensor cores: one exponentiates while
// the other multiplies. A third only copies keys and values, which a pair of blocks shares.
//
// A world's last wave of blocks would leave most of the device idle. So those blocks' keys are cut
// into parts, which a second kernel merges. That follows from one world's shape, never the batch.

#include <algorithm>

#include "gpu/kernels/attention/launches.h"
#include "gpu/kernels/attention/softmax.cuh"
#include "gpu/kernels/common/tile_engine.cuh"

namespace worldgen::gpu {
namespace {

constexpr int kBlockRows = 128;
constexpr int kStages = 3;
constexpr int kBarrierBytes = 1024;
constexpr int kPanelBytes = kWideChunkKeys * kPanelRowBytes;
constexpr int kStageBytes = 2 * kPanelBytes;
constexpr int kResultBytes = kBlockRows * kLongHead * sizeof(Bf16);
constexpr int kThreads = 3 * kWarpgroupThreads;
constexpr int kMergedRows = 16;  // of a block of the second kernel

// An item is the work of a pair of blocks: 256 queries of one head.
struct Plan : LongAttention {
  int items_a_head, whole_items;
  int parts;  // of each later item

  struct Share {
    int head, first_row;
    int part, parts;
  };

  __device__ int rows() const { return chunk * batch.tokens; }
  __device__ const Sequence& sequence() const { return batch.sequences[blockIdx.y * chunk]; }
  __device__ Share share_of(int block) const {
    const int later = block / 2 - whole_items;
    const int item = later < 0 ? block / 2 : whole_items + later / parts;
    return {item / items_a_head, (item % items_a_head * 2 + block % 2) * kBlockRows,
            later < 0 ? 0 : later % parts, later < 0 ? 1 : parts};
  }
  // A row's sums, and then its shift and its total weight.
  __device__ float* partial(int block, int row) const {
    return partials +
           (size_t{blockIdx.y} * kPartialRows + (block - 2 * whole_items) * kBlockRows + row) *
               kPartialFloats;
  }
};

constexpr int kMultiplyingThreads = 2 * kWarpgroupThreads;

// The stages of keys, or those of values. A block counts its own chunks from 0.
struct Stages {
  uint32_t barriers, tiles;
  int chunks;

  __device__ uint32_t full(unsigned chunk) const { return barriers + 16 * (chunk % kStages); }
  __device__ uint32_t empty(unsigned chunk) const { return full(chunk) + 8; }
  __device__ static int parity(unsigned chunk) { return chunk / kStages % 2; }
  __device__ uint32_t tile(unsigned chunk) const { return tiles + chunk % kStages * kStageBytes; }
  __device__ void await(int chunk) const { await_phase(full(chunk), parity(chunk)); }

  // A block must outlive the other's arrivals, so there are none that it does not wait for.
  __device__ void release(int chunk) const {
    if (chunk >= 0 && chunk + kStages < chunks && threadIdx.x % 32 < 2)
      arrive_in_pair(empty(chunk));
  }

  __device__ void fetch(int chunk, const Bf16* from, int keys, size_t panel_step) const {
    if (chunk >= kStages) await_phase(empty(chunk), parity(chunk) ^ 1);
    const int bytes = keys * kPanelRowBytes;
    expect_copies(full(chunk), 2 * bytes);
    copy_for_pair(tile(chunk), from, bytes, full(chunk), cache_policy(false));
    copy_for_pair(tile(chunk) + kPanelBytes, from + panel_step, bytes, full(chunk),
                  cache_policy(false));
  }
};

// One warpgroup's 64 queries. A thread has rows lane / 4 and 8 + lane / 4 of its warp's 16.
struct Queries {
  uint32_t queries[32];
  float scores[64];
  uint32_t weights[32];
  float sums[64];
  OnlineSoftmax softmax;

  __device__ void load(const Panels& source, int row, int last_row, int first_column) {
#pragma unroll
    for (int i = 0; i < 64; ++i) sums[i] = 0;
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      queries[i] = *reinterpret_cast<const uint32_t*>(source.at(
          min(row + i % 2 * 8, last_row), first_column + i / 2 * 8 + threadIdx.x % 4 * 2));
    }
  }

  __device__ void start_scores(uint32_t keys) {
    forget(scores);
    const uint64_t first = descriptor({keys});
    begin_products();
    register_product<false>(scores, queries, first);
    // A descriptor counts in 16 bytes.
#pragma unroll
    for (int step = 1; step < 8; ++step) {
      register_product<true>(scores, &queries[4 * step],
                             first + step / 4 * (kPanelBytes >> 4) + step % 4 * 2);
    }
    close_products();
  }

  // It has no fence of its own, or ptxas would round the weights too late to have the registers.
  __device__ void start_sums(uint32_t values) {
    const uint64_t first = descriptor({values}) + (kPanelBytes >> 4 << 16);
#pragma unroll
    for (int step = 0; step < kWideChunkKeys / 16; ++step) {
      register_product<true, true>(sums, &weights[4 * step], first + step * kPanelRowBytes);
    }
    close_products();
  }

  __device__ void weigh(int keys, float scale) {
    pin(scores);
    softmax.weigh(scores, keys, scale);
    pin(scores);
  }

  // Only when no product is reading the weights or writing the sums.
  __device__ void round_weights() {
    pin(sums);
    pin(scores);
    softmax.rescale(sums);
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      weights[i] = pack_bf16(scores[2 * i], scores[2 * i + 1]);
      asm volatile("" : "+r"(weights[i])::"memory");
    }
    pin(sums);
  }

  __device__ void walk(const Stages& keys, const Stages& values, int key_count, float scale,
                       int group) {
    const int chunks = keys.chunks;
    keys.await(0);
    start_scores(keys.tile(0));
    await_products<0>();
    keys.release(0);
    weigh(key_count, scale);
    if (group == 1 && chunks > 1) signal_threads(1, kMultiplyingThreads);
#pragma unroll 1
    for (int chunk = 1; chunk < chunks; ++chunk) {
      keys.await(chunk);
      values.await(chunk - 1);
      // At the end of the loop, ptxas would move this wait ahead of the exponentials.
      await_products<0>();
      round_weights();
      sync_threads(1 + group, kMultiplyingThreads);
      start_scores(keys.tile(chunk));
      start_sums(values.tile(chunk - 1));
      if (group == 0 || chunk + 1 < chunks) signal_threads(2 - group, kMultiplyingThreads);
      values.release(chunk - 2);
      await_products<1>();
      keys.release(chunk);
      weigh(key_count - chunk * kWideChunkKeys, scale);
    }
    values.await(chunks - 1);
    await_products<0>();
    round_weights();
    begin_products();
    start_sums(values.tile(chunks - 1));
    await_products<0>();
    pin(sums);
  }

  __device__ void store_partial(float* first_row) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float* to = first_row + 8 * row * kPartialFloats;
#pragma unroll
      for (int i = 0; i < kLongHead / 8; ++i) {
        reinterpret_cast<float2*>(to)[4 * i + threadIdx.x % 4] = {sums[4 * i + 2 * row],
                                                                  sums[4 * i + 2 * row + 1]};
      }
      *reinterpret_cast<float2*>(to + kLongHead) = {softmax.shifts[row], softmax.total(row)};
    }
  }

  // Through the warp's own shared memory, so that each thread writes whole octets.
  __device__ void store(Bf16* staged, const Panels& output, int first_row, int end_row,
                        int first_column) const {
    const int lane = threadIdx.x % 32;
    const Panels stage{staged, 16};
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float factor = __fdividef(1, softmax.total(row));
#pragma unroll
      for (int i = 0; i < kLongHead / 8; ++i) {
        *reinterpret_cast<uint32_t*>(stage.at(8 * row + lane / 4, 8 * i + lane % 4 * 2)) =
            pack_bf16(sums[4 * i + 2 * row] * factor, sums[4 * i + 2 * row + 1] * factor);
      }
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = i % 4 * 4 + lane / 8, column = i / 4 * kPanelColumns + lane % 8 * 8;
      if (first_row + row >= end_row) continue;
      *reinterpret_cast<uint4*>(output.at(first_row + row, first_column + column)) =
          *reinterpret_cast<const uint4*>(stage.at(row, column));
    }
  }
};

// blockIdx is (block of an item or of a part of one, world).
__global__ void __launch_bounds__(kThreads, 1) attend_long(const __grid_constant__ Plan job) {
  extern __shared__ __align__(1024) unsigned char shared[];
  release_next_kernel();
  const LayerView& layer = job.layer;
  const Sequence& sequence = job.sequence();
  if (sequence.state == nullptr) return await_inputs();
  const Plan::Share share = job.share_of(blockIdx.x);
  const int visible = warp_uniform(sequence.rings[layer.ring].visible_slots * layer.tokens);
  const int all_chunks = divide_up(visible, kWideChunkKeys);
  const int first_key = all_chunks * share.part / share.parts * kWideChunkKeys;
  const int key_count =
      min(visible, all_chunks * (share.part + 1) / share.parts * kWideChunkKeys) - first_key;
  const int chunks = divide_up(key_count, kWideChunkKeys);
  const uint32_t start = warp_uniform(shared_address(shared));
  const Stages keys{start, start + kBarrierBytes, chunks};
  const Stages values{start + 16 * kStages, keys.tiles + kStages * kStageBytes, chunks};

  if (threadIdx.x < 2 * kStages) {
    init_barrier(start + 16 * threadIdx.x, 1);
    init_barrier(start + 16 * threadIdx.x + 8, 2 * kMultiplyingThreads / 32);
    publish_barriers();
  }
  // Past the last key the weights are zeros, but values that were never written might be NaN.
  for (int i = 16 * key_count + threadIdx.x; chunks <= kStages && i < 16 * chunks * kWideChunkKeys;
       i += kThreads) {
    const uint32_t row = values.tile(chunks - 1) - start + i / 16 % kWideChunkKeys * kPanelRowBytes;
    *reinterpret_cast<uint4*>(shared + row + i % 16 / 8 * kPanelBytes + i % 8 * 16) = {};
  }
  publish_shared_writes();
  __syncthreads();
  sync_pair();
  await_inputs();

  const int warp = warp_uniform(threadIdx.x / 32);
  if (warp >= kMultiplyingThreads / 32) {
    shrink_registers<24>();
    if (warp > kMultiplyingThreads / 32) return;
    const size_t panel_step = size_t{kPanelColumns} * layer.ring_tokens;
    const Bf16* from = sequence.state + share.head / layer.query_group * 2 * panel_step +
                       first_key * kPanelColumns;
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk, from += kWideChunkKeys * kPanelColumns) {
      const int count = min(kWideChunkKeys, key_count - chunk * kWideChunkKeys);
      keys.fetch(chunk, from + layer.keys, count, panel_step);
      values.fetch(chunk, from + layer.values, count, panel_step);
    }
  } else {
    grow_registers<240>();
    if (share.first_row >= job.rows()) {  // it only keeps the other block's copies going
#pragma unroll 1
      for (int chunk = 0; chunk < chunks; ++chunk) {
        keys.await(chunk);
        keys.release(chunk);
        values.await(chunk);
        values.release(chunk);
      }
      return;
    }
    const int end_row = (blockIdx.y + 1) * job.rows();
    const int first_row = blockIdx.y * job.rows() + share.first_row + 16 * warp;
    Queries tile;
    tile.load(job.queries, first_row + threadIdx.x % 32 / 4, end_row - 1, share.head * kLongHead);
    if (chunks > 0) tile.walk(keys, values, key_count, layer.logit_scale, warp / 4);
    if (share.parts > 1)
      return tile.store_partial(job.partial(blockIdx.x, 16 * warp + threadIdx.x % 32 / 4));
    auto* staged = reinterpret_cast<Bf16*>(shared + kBarrierBytes + 2 * kStages * kStageBytes);
    tile.store(staged + 16 * warp * kLongHead, job.output, first_row, end_row,
               share.head * kLongHead);
  }
}

// A thread for each octet. blockIdx is (run of the rows that were cut into parts, world).
__global__ void __launch_bounds__(kMergedRows* kLongHead / 8)
    merge_parts(const __grid_constant__ Plan job) {
  release_next_kernel();
  const int index = blockIdx.x * kMergedRows + threadIdx.x / (kLongHead / 8);
  const int row = index % kBlockRows, column = threadIdx.x % (kLongHead / 8) * 8;
  const int first_block =
      2 * (job.whole_items + index / (2 * kBlockRows) * job.parts) + index / kBlockRows % 2;
  const Plan::Share share = job.share_of(first_block);
  await_inputs();
  if (job.sequence().state == nullptr || share.first_row + row >= job.rows()) return;
  float shift = -INFINITY;
  for (int part = 0; part < job.parts; ++part)
    shift = fmaxf(shift, job.partial(first_block + 2 * part, row)[kLongHead]);
  Octet sums{};
  float total = 0;
  for (int part = 0; part < job.parts; ++part) {
    const float* partial = job.partial(first_block + 2 * part, row);
    const float factor = fast_exp2(partial[kLongHead] - shift);
    const Octet values = Octet::load(partial + column);
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i] = fmaf(factor, values[i], sums[i]);
    total = fmaf(factor, partial[kLongHead + 1], total);
  }
  (sums * __fdividef(1, total))
      .store(job.output.at(blockIdx.y * job.rows() + share.first_row + row,
                           share.head * kLongHead + column));
}

}  // namespace

void launch_long_attention(Stream& stream, const LongAttention& job) {
  // The count of multiprocessors is fixed here, so that all cards of this kind sum alike.
  constexpr int kItemsAWave = kPartialRows / (2 * kBlockRows), kMostParts = 4;
  const int items_a_head = divide_up(job.chunk * job.batch.tokens, 2 * kBlockRows);
  const int items = items_a_head * job.layer.query_heads(), left = items % kItemsAWave;
  const int parts =
      job.partials == nullptr || left == 0 ? 1 : std::min(kMostParts, kItemsAWave / left);
  const int cut = parts > 1 ? left : 0, worlds = job.batch.sequence_count / job.chunk;
  const Plan plan{job, items_a_head, items - cut, parts};
  stream.launch(attend_long,
                {dim3(2 * (items - cut + cut * parts), worlds), kThreads,
                 kBarrierBytes + 2 * kStages * kStageBytes + kResultBytes, true},
                plan);
  if (cut == 0) return;
  stream.launch(merge_parts,
                {dim3(cut * 2 * kBlockRows / kMergedRows, worlds), kMergedRows * kLongHead / 8},
                plan);
}

}  // namespace worldgen::gpu
