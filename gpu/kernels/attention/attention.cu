// Attention over the ring, in place.
//
// The visible keys are cut into chunks of 32, which are dealt in turn to a fixed number of warps.
// A warp streams its chunks through its own part of shared memory and keeps a running result for
// the block's queries; at the end the warps' results are merged in order. A batch may change how
// many queries a block takes, but never which keys are summed together.

#include "gpu/kernels/attention/attention_tiles.cuh"
#include "gpu/kernels/common/tile_engine.cuh"

namespace worldgen::gpu {
namespace {

// A block takes kHalves · 8 queries. Each warp has its stages, which its results reuse, and then
// their barriers.
template <int kSize, int kHalfTiles, int kStageCount, int kBlocks, bool kAlibi = false>
struct Plan {
  static constexpr int kHeadSize = kSize, kHalves = kHalfTiles, kStages = kStageCount;
  static constexpr int kBlocksAtOnce = kBlocks;  // on a multiprocessor
  static constexpr bool kHasSlopes = kAlibi;
  using Keys = Chunk<kHeadSize>;
  using Tile = QueryTile<kHeadSize>;
  static constexpr int kBarriers = kStages * Keys::kBytes;
  static constexpr int kWarpBytes = round_up(kBarriers + 8 * kStages, 128);
  static_assert(8 * kHalves * Tile::kResultFloats * 4 <= kBarriers);
};

// Replaces the results of the rows that have a bit in `unsafe_rows`. Rare, so it is kept simple.
template <int kHeadSize>
__device__ __noinline__ void redo_online(const AttentionJob& job, const Bf16* keys, int span,
                                         int first_row, int row_count, uint32_t unsafe_rows,
                                         float* results) {
  QueryTile<kHeadSize> tile;
  tile.load(job, first_row, row_count);
  tile.start(job.layer.logit_scale);
  tile.maximum[0] = tile.maximum[1] = -INFINITY;
  for (int key = 0; key < span; key += Chunk<kHeadSize>::kKeyStride) {
    const Bf16* from = keys + key * kHeadSize;
    Chunk<kHeadSize> chunk(from, from + (job.layer.values - job.layer.keys), span - key);
    chunk.start_at({job, static_cast<int>(threadIdx.x / 32 * kChunkKeys)}, key);
    tile.template add<true>(chunk, span - key, true);
  }
  tile.store(results, 0, (unsafe_rows & 1) != 0);
  tile.store(results, 1, (unsafe_rows & 2) != 0);
}

// One warp's chunks, on their way through its stages. A chunk is named by its first key, counted
// from the warp's first. Everything here is alike for the whole warp.
template <typename Plan>
struct ChunkStream {
  using Keys = typename Plan::Keys;
  uint32_t memory;
  const Bf16* keys;
  const Bf16* values;
  int span;  // the keys from the warp's first to the end

  __device__ uint32_t barrier(int stage) const { return memory + Plan::kBarriers + 8 * stage; }

  __device__ void fetch(int stage, int key) const {
    const int bytes = min(span - key, kChunkKeys) * Plan::kHeadSize * 2;
    const uint32_t to = memory + stage * Keys::kBytes;
    const uint64_t policy = cache_policy(true);
    expect_copies(barrier(stage), 2 * bytes);
    copy_tile(to, keys + key * Plan::kHeadSize, bytes, barrier(stage), policy);
    copy_tile(to + Keys::kKeyBytes, values + key * Plan::kHeadSize, bytes, barrier(stage), policy);
    copies_issued(barrier(stage));
  }
  // The first chunks of the stages that have a bit set.
  __device__ void fill(uint32_t stages) const {
#pragma unroll 1
    for (; stages != 0; stages &= stages - 1) {
      const int stage = __ffs(stages) - 1;
      fetch(stage, stage * Keys::kKeyStride);
    }
  }

  // Calls `use(chunk, first key, key count)` for each chunk.
  template <typename Use>
  __device__ void read(const Use& use) const {
    typename Keys::Places places;
    asm volatile("" : "+r"(places.key), "+r"(places.value));  // or each chunk works them out
    int stage = 0, parity = 0, key = 0;
    // One tile alone leaves the warp waiting on each result, so two chunks go together.
    if (Plan::kHalves <= 2 && span <= Plan::kStages * Keys::kKeyStride) {
#pragma unroll 1
      for (; key + Keys::kKeyStride + kChunkKeys <= span; key += 2 * Keys::kKeyStride, stage += 2) {
        await_phase(barrier(stage), 0);
        await_phase(barrier(stage + 1), 0);
        Keys first(memory + stage * Keys::kBytes, places);
        Keys second(memory + (stage + 1) * Keys::kBytes, places);
        use(first, key, kChunkKeys);
        use(second, key + Keys::kKeyStride, kChunkKeys);
      }
    }
#pragma unroll 1
    for (; key < span; key += Keys::kKeyStride) {
      await_phase(barrier(stage), parity);
      Keys chunk(memory + stage * Keys::kBytes, places);
      if (span - key < kChunkKeys) {
        chunk.clear_values_from(span - key);
        return use(chunk, key, span - key);
      }
      use(chunk, key, kChunkKeys);
      if (const int next = key + Plan::kStages * Keys::kKeyStride; next < span) {
        __syncwarp();
        fetch(stage, next);
      }
      if (++stage == Plan::kStages) {
        stage = 0;
        parity ^= 1;
      }
    }
  }
};

// blockIdx is (run of queries, head, sequence).
template <typename Plan>
__global__ void __launch_bounds__(32 * Plan::Keys::kWarps, Plan::kBlocksAtOnce)
    attend(const __grid_constant__ AttentionJob job) {
  using Keys = typename Plan::Keys;
  using Tile = typename Plan::Tile;
  constexpr int kHeadSize = Plan::kHeadSize, kRows = 8 * Plan::kHalves;
  constexpr int kTiles = divide_up(Plan::kHalves, 2);
  extern __shared__ __align__(1024) unsigned char shared[];
  release_next_kernel();

  const LayerView& layer = job.layer;
  const Sequence& sequence = job.batch.sequences[blockIdx.z];
  const RingView ring = sequence.rings[layer.ring];
  // Otherwise other sequences write some of the slots that this one sees.
  const bool alone =
      !sequence.continues_clip && ring.place(ring.write_slot) == ring.visible_slots - 1;
  const auto* cache =
      reinterpret_cast<const Bf16*>(warp_uniform(reinterpret_cast<uint64_t>(sequence.state)));
  if (cache == nullptr) return await_inputs();
  const int tokens = job.batch.tokens;
  const int warp = warp_uniform(threadIdx.x / 32);
  const Bf16* head = cache + layer.at(blockIdx.y / layer.query_group, warp * kChunkKeys);
  const ChunkStream<Plan> stream{
      warp_uniform(shared_address(shared) + warp * Plan::kWarpBytes), head + layer.keys,
      head + layer.values, warp_uniform(ring.visible_slots * layer.tokens) - warp * kChunkKeys};

  // Past frames are fetched before this one is projected. Each thread looks at one stage.
  const int stage = threadIdx.x % 32;
  if (stage < Plan::kStages) init_barrier(stream.barrier(stage), kCopyArrivals);
  publish_shared_writes();
  const int key = stage * Keys::kKeyStride;
  const int fresh = ring.write_slot * layer.tokens - warp * kChunkKeys;
  const uint32_t used = __ballot_sync(kWholeWarp, stage < Plan::kStages && key < stream.span);
  const uint32_t past = __ballot_sync(
      kWholeWarp, alone && (key + kChunkKeys <= fresh || key >= fresh + layer.tokens));
  __syncwarp();
  stream.fill(used & past);
  await_inputs();

  const int first_row = blockIdx.z * tokens + blockIdx.x * kRows;
  const int row_count = min(tokens - static_cast<int>(blockIdx.x) * kRows, kRows);
  Tile tiles[kTiles];
#pragma unroll
  for (int i = 0; i < kTiles; ++i) tiles[i].load(job, first_row, row_count, 16 * i);
  stream.fill(used & ~past);
#pragma unroll
  for (int i = 0; i < kTiles; ++i) tiles[i].start(layer.logit_scale);
  stream.read([&](Keys& chunk, int first_key, int key_count) {
    Plan::kHasSlopes ? chunk.start_at({job, warp * kChunkKeys}, first_key) : chunk.start_at_zero();
#pragma unroll
    for (int i = 0; i < kTiles; ++i)
      tiles[i].template add<false>(chunk, key_count, 2 * i + 1 < Plan::kHalves);
  });

  __syncwarp();
  float* results = reinterpret_cast<float*>(shared + warp * Plan::kWarpBytes);
  uint32_t unsafe_rows = 0;
#pragma unroll
  for (int half = 0; half < Plan::kHalves; ++half) {
    unsafe_rows |=
        uint32_t{tiles[half / 2].store(results + half / 2 * 16 * Tile::kResultFloats, half % 2)}
        << half;
  }
#pragma unroll 1
  for (int row = 0; __any_sync(kWholeWarp, unsafe_rows != 0); row += 16, unsafe_rows >>= 2) {
    if (!__any_sync(kWholeWarp, (unsafe_rows & 3) != 0)) continue;
    redo_online<kHeadSize>(job, stream.keys, stream.span, first_row + row, row_count - row,
                           unsafe_rows, results + row * Tile::kResultFloats);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < row_count * (kHeadSize / 8); i += 32 * Keys::kWarps) {
    const int row = i / (kHeadSize / 8);
    const int feature = i % (kHeadSize / 8) * 8;
    merge_warps<kHeadSize>(reinterpret_cast<float*>(shared) + row * Tile::kResultFloats,
                           Plan::kWarpBytes / 4, feature)
        .store(job.output.at(first_row + row, blockIdx.y * kHeadSize + feature));
  }
}

// Any head size, without tensor cores: a warp for each query, a thread for each key of a chunk.
// blockIdx is (token, head, sequence).
__global__ void __launch_bounds__(32) attend_any_head(const __grid_constant__ AttentionJob job) {
  extern __shared__ __align__(1024) unsigned char shared[];
  release_next_kernel();
  await_inputs();
  const LayerView& layer = job.layer;
  const Sequence& sequence = job.batch.sequences[blockIdx.z];
  if (sequence.state == nullptr) return;
  const int size = layer.head_size;
  const int row = blockIdx.z * job.batch.tokens + blockIdx.x;
  const int key_count = sequence.rings[layer.ring].visible_slots * layer.tokens;
  const int head = blockIdx.y / layer.query_group;
  const Bf16* keys = sequence.state + layer.keys;
  const Bf16* values = sequence.state + layer.values;
  float* weights = reinterpret_cast<float*>(shared);
  float* query = weights + kChunkKeys;
  float* sums = query + size;
  for (int i = threadIdx.x; i < size; i += 32) {
    query[i] = from_bf16(*job.queries.at(row, blockIdx.y * size + i)) * layer.logit_scale;
    sums[i] = 0;
  }

  const DistanceBias bias(job, 0);
  float maximum = -INFINITY;
  float weight = 0;
  for (int first_key = 0; first_key < key_count; first_key += kChunkKeys) {
    __syncwarp();
    const int count = min(kChunkKeys, key_count - first_key);
    float score = threadIdx.x < count ? 0 : -INFINITY;
    for (int i = 0; threadIdx.x < count && i < size; i += 2) {
      const float2 key = load_pair(keys + layer.index(head, first_key + threadIdx.x, i));
      score = fmaf(query[i], key.x, fmaf(query[i + 1], key.y, score));
    }
    score += bias.of(first_key + threadIdx.x);
    const float highest = fmaxf(maximum, max_across<32>(score));
    const float factor = fast_exp2(maximum - highest);
    maximum = highest;
    weights[threadIdx.x] = fast_exp2(score - maximum);
    weight = fmaf(weight, factor, sum_across<32>(weights[threadIdx.x]));
    __syncwarp();
    for (int i = threadIdx.x; i < size; i += 32) {
      float sum = sums[i] * factor;
      for (int key = 0; key < count; ++key) {
        sum = fmaf(weights[key], from_bf16(values[layer.index(head, first_key + key, i)]), sum);
      }
      sums[i] = sum;
    }
  }
  for (int i = threadIdx.x; i < size; i += 32) {
    *job.output.at(row, blockIdx.y * size + i) = to_bf16(sums[i] / weight);
  }
}

// Launches this plan unless it needs more than `most_blocks` or more memory than there is.
template <typename Plan>
bool try_launch(Stream& stream, const AttentionJob& job, int most_blocks = INT32_MAX) {
  constexpr int kWarps = Plan::Keys::kWarps;
  const LaunchShape shape{dim3(divide_up(job.batch.tokens, 8 * Plan::kHalves),
                               job.layer.query_heads(), job.batch.sequence_count),
                          32 * kWarps, kWarps * Plan::kWarpBytes};
  if (int64_t{shape.grid.x} * shape.grid.y * shape.grid.z > most_blocks ||
      shape.shared_bytes > stream.limits().shared_bytes) {
    return false;
  }
  stream.launch(attend<Plan>, shape, job);
  return true;
}

}  // namespace

// More queries a block read the ring fewer times; fewer spread a small batch over the device.
void launch_attention(Stream& stream, const AttentionJob& job) {
  const int wave = stream.limits().multiprocessors;
  bool launched = false;
  const int size = job.layer.head_size;
  if (job.layer.slopes != nullptr) {
    launched = (size == 16 && try_launch<Plan<16, 5, 3, 2, true>>(stream, job)) ||
               (size == 32 && try_launch<Plan<32, 5, 3, 1, true>>(stream, job)) ||
               (size == 64 && try_launch<Plan<64, 2, 3, 2, true>>(stream, job));
  } else if (size == 16) {
    launched = try_launch<Plan<16, 2, kHopper ? 8 : 6, 1>>(stream, job, wave) ||
               try_launch<Plan<16, 5, 3, 2>>(stream, job, 2 * wave) ||
               try_launch<Plan<16, 9, 3, 2>>(stream, job);
  } else if (size == 32) {
    launched = try_launch<Plan<32, 2, kHopper ? 6 : 3, 1>>(stream, job, wave) ||
               try_launch<Plan<32, 5, 3, 1>>(stream, job, wave) ||
               try_launch<Plan<32, 9, 3, 1>>(stream, job);
  } else if (size == 64) {
    launched = try_launch<Plan<64, 2, 3, 2>>(stream, job, 2 * wave) ||
               try_launch<Plan<64, 4, 3, 2>>(stream, job);
  }
  if (launched) return;
  const int shared_bytes = (kChunkKeys + 2 * job.layer.head_size) * sizeof(float);
  stream.launch(
      attend_any_head,
      {dim3(job.batch.tokens, job.layer.query_heads(), job.batch.sequence_count), 32, shared_bytes},
      job);
}

}  // namespace worldgen::gpu
