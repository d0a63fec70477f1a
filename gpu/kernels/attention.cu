// Attention over the ring, in place.
//
// The visible keys are cut into chunks of 32, which are dealt in turn to a fixed number of warps.
// A warp streams its chunks through its own part of shared memory and keeps a running result for
// the block's queries; at the end the warps' results are merged in order. A batch may change how
// many queries and heads a block takes, but never which keys are summed together. The stream of
// chunks runs on from one head into the next, so memory stays busy while results are merged.
//
// Small heads make exponentials the scarce unit, so some are polynomials and little else is spent
// on a score. bf16 has the exponent range of fp32, so a weight is first taken as exp2(score), with
// no maximum. A query whose weights near either end of that range is done again with an online one.

#include "gpu/kernels/heads.cuh"
#include "gpu/kernels/launches.h"
#include "gpu/kernels/tiling.h"

namespace worldgen::gpu {
namespace {

constexpr int kChunkKeys = 32;
constexpr float kLargestWeightSum = 0x1p90F;

template <int kHeadSize>
struct Chunk {
  static constexpr int kWarps = kHeadSize == 64 ? 4 : 8;
  static constexpr int kPolynomials = 1;  // of a thread's 8 weights in a row
  static constexpr int kPieces = kHeadSize / 8;  // of 16 bytes, in a key
  static constexpr int kKeyBytes = kChunkKeys * kHeadSize * 2;
  static constexpr int kBytes = 2 * kKeyBytes;  // keys, then values

  // Permuted so that eight keys' pieces fall in different banks. Heads of 64 lie so in the ring.
  __device__ static uint32_t offset(unsigned key, unsigned piece) {
    return (key * kPieces + (piece ^ (key * kPieces / 8 % kPieces))) * 16;
  }

  // From this thread's first pieces. Keys past `key_count` become zeros, since the ring holds anything there.
  __device__ static void fetch(uint32_t to, const Bf16* keys, const Bf16* values, int key_count) {
    constexpr int kKeysPerRound = 32 / kPieces;
    const unsigned piece = threadIdx.x % 32;
    const int first_key = piece / kPieces;
    to += kHeadSize == 64 ? 16 * piece : offset(first_key, piece % kPieces);
#pragma unroll
    for (int round = 0; round < kPieces; ++round) {
      const bool present = round * kKeysPerRound + first_key < key_count;
      const uint32_t target = to + round * 512;
      copy_16(target, keys + round * 256, present);
      copy_16(target + kKeyBytes, values + round * 256, present);
    }
  }

  uint32_t keys[2][kHeadSize / 16][4];  // [16 keys][16 features], as tensor-core operands
  uint32_t values[2][kHeadSize / 16][4];

  __device__ explicit Chunk(uint32_t from) {
    const unsigned lane = threadIdx.x % 32;
    const uint32_t key = offset(lane / 16 * 8 + lane % 8, lane / 8 % 2);
    const uint32_t value = offset(lane % 16, lane / 16);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int step = 0; step < kHeadSize / 16; ++step) {
        const uint32_t start = from + half * kKeyBytes / 2;
        load_matrices(keys[half][step], start + (key ^ 32 * step));
        load_matrices_transposed(values[half][step], start + kKeyBytes + (value ^ 32 * step));
      }
    }
  }
};

// One warp's running result for 16 queries. A thread has rows lane / 4 and 8 + lane / 4.
template <int kHeadSize>
struct QueryTile {
  // A row of a warp's result is its sums, then its maximum and weight.
  static constexpr int kResultFloats = kHeadSize + 4;

  uint32_t queries[kHeadSize / 16][4];
  float sums[kHeadSize / 2];
  float maximum[2];  // of scores, in powers of two
  float weight[2];   // this thread's share

  __device__ void load(const Attention& job, int head, int first_row, int row_count, int first_below = 0) {
    const int row = threadIdx.x % 32 / 4;
#pragma unroll
    for (int i = 0; i < kHeadSize / 4; ++i) {
      // Rows that are 8 apart are permuted alike.
      const int below = first_below + i % 2 * 8;
      const Bf16* pair = job.queries.at(first_row + row, head * kHeadSize + i / 2 * 8 + threadIdx.x % 4 * 2) + below * kPanelColumns;
      queries[i / 4][i % 4] = row < row_count - below ? *reinterpret_cast<const uint32_t*>(pair) : 0;
    }
  }

  __device__ void start(float scale) {
#pragma unroll
    for (int i = 0; i < kHeadSize / 2; ++i) sums[i] = maximum[i % 2] = weight[i % 2] = 0;
    if (scale == 1) return;
#pragma unroll
    for (int i = 0; i < kHeadSize / 4; ++i) {
      const float2 pair = unpack_pair(queries[i / 4][i % 4]);
      queries[i / 4][i % 4] = pack_bf16(pair.x * scale, pair.y * scale);
    }
  }

  __device__ void raise_maximum(const float (&scores)[16]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float highest = -INFINITY;
#pragma unroll
      for (int i = 0; i < 8; ++i) highest = fmaxf(highest, scores[i / 2 * 4 + 2 * row + i % 2]);
      highest = fmaxf(maximum[row], max_across<4>(highest));
      const float factor = fast_exp2(maximum[row] - highest);
      maximum[row] = highest;
      weight[row] *= factor;
#pragma unroll
      for (int i = 0; i < kHeadSize / 4; ++i) sums[i / 2 * 4 + 2 * row + i % 2] *= factor;
    }
  }

  template <bool kOnline>
  __device__ void exponentiate(const float (&scores)[16], int row, uint32_t (&weights)[2][4]) {
    float total[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* pair = &scores[4 * i + 2 * row];
      const bool by_polynomial = !kOnline && i < Chunk<kHeadSize>::kPolynomials;
      const float first = fast_exp2(kOnline ? pair[0] - maximum[row] : pair[0]);
      const float second = by_polynomial ? clamped_polynomial_exp2(pair[1])
                                         : fast_exp2(kOnline ? pair[1] - maximum[row] : pair[1]);
      weights[i / 2][i % 2 * 2 + row] = pack_bf16(first, second);
      total[i] = first + second;
    }
    weight[row] += (total[0] + total[1]) + (total[2] + total[3]);
  }

  template <bool kOnline>
  __device__ void add(const Chunk<kHeadSize>& chunk, int key_count, bool has_second_row) {
    float scores[16] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int step = 0; step < kHeadSize / 16; ++step) {
        const uint32_t* keys = &chunk.keys[i / 2][step][i % 2 * 2];
        warp_mma(&scores[4 * i], queries[step], keys[0], keys[1]);
      }
    }
    if (key_count < kChunkKeys) {
      const int own_count = key_count - threadIdx.x % 4 * 2;
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        if (i / 4 * 8 + i % 2 >= own_count) scores[i] = -INFINITY;
      }
    }
    if (kOnline) raise_maximum(scores);
    uint32_t weights[2][4] = {};
    exponentiate<kOnline>(scores, 0, weights);
    if (has_second_row) exponentiate<kOnline>(scores, 1, weights);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i < kHeadSize / 8; ++i) {
        const uint32_t* values = &chunk.values[half][i / 2][i % 2 * 2];
        warp_mma(&sums[4 * i], weights[half], values[0], values[1]);
      }
    }
  }

  // Writes one of the thread's rows, and says whether its weight is out of the safe range.
  __device__ bool store(float* results, int row, bool wanted = true) const {
    const int lane = threadIdx.x % 32;
    const float total = sum_across<4>(weight[row]);
    float2* to = reinterpret_cast<float2*>(results + (lane / 4 + 8 * row) * kResultFloats);
    if (wanted) {
#pragma unroll
      for (int i = 0; i < kHeadSize / 8; ++i) {
        to[4 * i + lane % 4] = {sums[4 * i + 2 * row], sums[4 * i + 2 * row + 1]};
      }
      if (lane % 4 == 0) to[kHeadSize / 2] = {maximum[row], total};
    }
    return !(total >= 1 / kLargestWeightSum && total <= kLargestWeightSum);
  }
};

// One octet of one query's output, from results that lie `warp_floats` apart.
template <int kHeadSize>
__device__ Octet merge_warps(const float* results, int warp_floats, int feature) {
  constexpr int kWarps = Chunk<kHeadSize>::kWarps;
  float2 statistics[kWarps];
  float maximum = -INFINITY;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    statistics[warp] = *reinterpret_cast<const float2*>(results + warp * warp_floats + kHeadSize);
    maximum = fmaxf(maximum, statistics[warp].x);
  }
  Octet merged{};
  float weight = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    const float factor = fast_exp2(statistics[warp].x - maximum);
    const Octet sums = Octet::load(results + warp * warp_floats + feature);
    weight = fmaf(factor, statistics[warp].y, weight);
#pragma unroll
    for (int i = 0; i < 8; ++i) merged[i] = fmaf(factor, sums[i], merged[i]);
  }
  return merged * __fdividef(1, weight);
}

// A block takes kHalves · 8 queries. Each warp has its stages, and then its results.
template <int kSize, int kHalfTiles, int kStageCount, int kBlocks>
struct Plan {
  static constexpr int kHeadSize = kSize, kHalves = kHalfTiles, kStages = kStageCount;
  static constexpr int kBlocksAtOnce = kBlocks;  // on a multiprocessor
  using Keys = Chunk<kHeadSize>;
  using Tile = QueryTile<kHeadSize>;
  static constexpr int kStageBytes = kStages * Keys::kBytes;
  static constexpr int kWarpBytes = kStageBytes + 8 * kHalves * Tile::kResultFloats * 4;
};

struct HeadRuns : Attention {
  int heads_per_block;  // 1 where queries are grouped
};

// Walks over one warp's chunks of a run of heads.
template <int kHeadSize>
struct ChunkCursor {
  static constexpr int kKeyStride = Chunk<kHeadSize>::kWarps * kChunkKeys;
  const Bf16* start;  // this thread's first piece of the first head's keys
  int span;           // the keys from there to the end of a head
  int heads;
  unsigned offset = 0;  // from `start`
  int keys_left = 0, heads_left = 0;

  __device__ void seek(const LayerView& layer, int head) {
    offset = head * layer.ring_tokens * kHeadSize;
    keys_left = span;
    heads_left = span > 0 ? heads - head : 0;
  }
  __device__ void fetch(const LayerView& layer, uint32_t stage) const {
    if (heads_left <= 0) return;
    Chunk<kHeadSize>::fetch(stage, start + offset, start + offset + (layer.values - layer.keys), keys_left);
  }
  __device__ void advance(const LayerView& layer) {
    offset += kKeyStride * kHeadSize;
    if ((keys_left -= kKeyStride) > 0) return;
    offset += (layer.ring_tokens - span + keys_left) * kHeadSize;
    keys_left = span;
    --heads_left;
  }
};

// Replaces the results of the rows that have a bit in `unsafe_rows`. Rare, so it is kept simple.
template <int kHeadSize>
__device__ __noinline__ void redo_online(const Attention& job, ChunkCursor<kHeadSize> at, int first_head, int head,
                                         int first_row, int row_count, uint32_t unsafe_rows,
                                         float* results, uint32_t stage) {
  QueryTile<kHeadSize> tile;
  tile.load(job, first_head + head, first_row, row_count);
  tile.start(job.layer.logit_scale);
  tile.maximum[0] = tile.maximum[1] = -INFINITY;
  await_copy_groups<0>();
  at.heads = head + 1;
  for (at.seek(job.layer, head); at.heads_left > 0; at.advance(job.layer)) {
    __syncwarp();
    at.fetch(job.layer, stage);
    close_copy_group();
    await_copy_groups<0>();
    __syncwarp();
    tile.template add<true>(Chunk<kHeadSize>(stage), at.keys_left, true);
  }
  tile.store(results, 0, (unsafe_rows & 1) != 0);
  tile.store(results, 1, (unsafe_rows & 2) != 0);
}

// One warp's part of a block.
template <typename Plan>
struct WarpWork {
  using Keys = typename Plan::Keys;
  using Tile = typename Plan::Tile;
  static constexpr int kTiles = divide_up(Plan::kHalves, 2);

  const Attention& job;
  int first_head, first_row, row_count;
  uint32_t stages;
  ChunkCursor<Plan::kHeadSize> ahead;
  int stage;

  // Starts the stream at a head, with those chunks for which `wanted(keys left)` holds.
  template <typename Wanted>
  __device__ void fill_stages(int head, bool closes, const Wanted& wanted) {
    ahead.seek(job.layer, head);
    stage = 0;
#pragma unroll
    for (int i = 0; i < Plan::kStages; ++i, ahead.advance(job.layer)) {
      if (wanted(ahead.keys_left)) ahead.fetch(job.layer, stages + i * Keys::kBytes);
      if (closes) close_copy_group();
    }
  }

  __device__ void load_queries(Tile (&tiles)[kTiles], int head) const {
#pragma unroll
    for (int i = 0; i < kTiles; ++i) tiles[i].load(job, first_head + head, first_row, row_count, 16 * i);
  }

  __device__ void add_chunks(Tile (&tiles)[kTiles]) {
#pragma unroll
    for (int i = 0; i < kTiles; ++i) tiles[i].start(job.layer.logit_scale);
    for (int left = ahead.span; left > 0; left -= ahead.kKeyStride) {
      await_copy_groups<Plan::kStages - 1>();
      __syncwarp();
      const Keys chunk(stages + stage * Keys::kBytes);
      __syncwarp();
      ahead.fetch(job.layer, stages + stage * Keys::kBytes);
      ahead.advance(job.layer);
      close_copy_group();
      stage = stage + 1 == Plan::kStages ? 0 : stage + 1;
      const auto add = [&](int key_count) {
#pragma unroll
        for (int i = 0; i < kTiles; ++i) {
          tiles[i].template add<false>(chunk, key_count, 2 * i + 1 < Plan::kHalves);
        }
      };
      left >= kChunkKeys ? add(kChunkKeys) : add(left);
    }
  }

  __device__ void store(const Tile (&tiles)[kTiles], int head, float* results) {
    uint32_t unsafe_rows = 0;
#pragma unroll
    for (int half = 0; half < Plan::kHalves; ++half) {
      const bool unsafe = tiles[half / 2].store(results + half / 2 * 16 * Tile::kResultFloats, half % 2);
      unsafe_rows |= uint32_t{unsafe} << half;
    }
    if (!__any_sync(kWholeWarp, unsafe_rows != 0)) return;
#pragma unroll 1
    for (int row = 0; row < row_count; row += 16, unsafe_rows >>= 2) {
      if (!__any_sync(kWholeWarp, (unsafe_rows & 3) != 0)) continue;
      redo_online(job, ahead, first_head, head, first_row + row, row_count - row, unsafe_rows,
                  results + row * Tile::kResultFloats, stages);
    }
    await_copy_groups<0>();
    __syncwarp();
    fill_stages(head + 1, true, [](int /*left*/) { return true; });  // redoing took a stage
  }
};

// blockIdx is (run of queries, run of heads, lane).
template <typename Plan>
__global__ void __launch_bounds__(32 * Plan::Keys::kWarps, Plan::kBlocksAtOnce)
    attend(const __grid_constant__ HeadRuns job) {
  using Keys = typename Plan::Keys;
  using Tile = typename Plan::Tile;
  constexpr int kHeadSize = Plan::kHeadSize, kThreads = 32 * Keys::kWarps;
  extern __shared__ __align__(1024) unsigned char shared[];
  release_next_kernel();

  const Lane& lane = job.batch.lanes[blockIdx.z];
  if (lane.cache == nullptr) return await_inputs();
  const int tokens = job.batch.tokens;
  const RingView view = lane.rings[job.layer.ring];
  const int warp = warp_uniform(threadIdx.x / 32);
  const int first_token = blockIdx.x * Plan::kHalves * 8;
  const int first_head = blockIdx.y * job.heads_per_block;
  const int heads = min(job.heads_per_block, job.layer.query_heads() - first_head);
  WarpWork<Plan> work{job, first_head, static_cast<int>(blockIdx.z) * tokens + first_token,
                      min(tokens - first_token, Plan::kHalves * 8),
                      warp_uniform(shared_address(shared) + warp * Plan::kWarpBytes),
                      {lane.cache + job.layer.keys + job.layer.at(first_head / job.layer.query_group, warp * kChunkKeys) + threadIdx.x % 32 * 8,
                       warp_uniform(view.visible_slots * tokens) - warp * kChunkKeys, heads}};

  // Past frames are fetched before this one is projected. Keys count from the end here.
  const int after = (view.visible_slots - view.write_slot - 1) * tokens;
  const auto is_past = [after, alone = !lane.continues_clip, tokens](int left) {
    return alone && (left <= after || left - kChunkKeys >= after + tokens);
  };
  work.fill_stages(0, false, is_past);
  await_inputs();
  Tile tiles[WarpWork<Plan>::kTiles];
  work.load_queries(tiles, 0);
  work.fill_stages(0, true, [&](int left) { return !is_past(left); });

  float* results = reinterpret_cast<float*>(shared + Plan::kStageBytes);
  for (int head = 0; head < heads; ++head) {
    work.add_chunks(tiles);
    if (head > 0) __syncthreads();  // the last head's results have been read
    work.store(tiles, head, results + warp * Plan::kWarpBytes / 4);
    if (head + 1 < heads) work.load_queries(tiles, head + 1);
    __syncthreads();
    // The last warps have the fewest chunks.
    for (int i = kThreads - 1 - threadIdx.x; i < work.row_count * Keys::kPieces; i += kThreads) {
      const int row = i / Keys::kPieces;
      const int feature = i % Keys::kPieces * 8;
      merge_warps<kHeadSize>(results + row * Tile::kResultFloats, Plan::kWarpBytes / 4, feature)
          .store(job.output.at(work.first_row + row, (first_head + head) * kHeadSize + feature));
    }
  }
}

// Any head size, without tensor cores: a warp for each query, a thread for each key of a chunk.
// blockIdx is (token, head, lane).
__global__ void __launch_bounds__(32) attend_any_head(const __grid_constant__ Attention job) {
  extern __shared__ __align__(1024) unsigned char shared[];
  release_next_kernel();
  await_inputs();
  const LayerView& layer = job.layer;
  const Lane& lane = job.batch.lanes[blockIdx.z];
  if (lane.cache == nullptr) return;
  const int size = layer.head_size;
  const int row = blockIdx.z * job.batch.tokens + blockIdx.x;
  const int key_count = lane.rings[layer.ring].visible_slots * job.batch.tokens;
  const Bf16* keys = lane.cache + layer.keys + layer.at(blockIdx.y, 0);
  const Bf16* values = lane.cache + layer.values + layer.at(blockIdx.y, 0);
  float* weights = reinterpret_cast<float*>(shared);
  float* query = weights + kChunkKeys;
  float* sums = query + size;
  for (int i = threadIdx.x; i < size; i += 32) {
    query[i] = from_bf16(*job.queries.at(row, blockIdx.y * size + i)) * layer.logit_scale;
    sums[i] = 0;
  }

  float maximum = -INFINITY;
  float weight = 0;
  for (int first_key = 0; first_key < key_count; first_key += kChunkKeys) {
    __syncwarp();
    const int count = min(kChunkKeys, key_count - first_key);
    float score = threadIdx.x < count ? 0 : -INFINITY;
    for (int i = 0; threadIdx.x < count && i < size; i += 2) {
      const float2 key = load_pair(keys + (first_key + threadIdx.x) * size + i);
      score = fmaf(query[i], key.x, fmaf(query[i + 1], key.y, score));
    }
    const float highest = fmaxf(maximum, max_across<32>(score));
    const float factor = fast_exp2(maximum - highest);
    maximum = highest;
    weights[threadIdx.x] = fast_exp2(score - maximum);
    weight = fmaf(weight, factor, sum_across<32>(weights[threadIdx.x]));
    __syncwarp();
    for (int i = threadIdx.x; i < size; i += 32) {
      float sum = sums[i] * factor;
      for (int key = 0; key < count; ++key) {
        sum = fmaf(weights[key], from_bf16(values[(first_key + key) * size + i]), sum);
      }
      sums[i] = sum;
    }
  }
  for (int i = threadIdx.x; i < size; i += 32) {
    *job.output.at(row, blockIdx.y * size + i) = to_bf16(sums[i] / weight);
  }
}

// Launches this plan unless it has more than `most_runs` of queries, over all heads, or needs more
// memory than there is.
template <typename Plan>
bool try_launch(Stream& stream, const Attention& job, int most_runs = INT32_MAX) {
  constexpr int kWarps = Plan::Keys::kWarps;
  const int heads = job.layer.query_heads();
  const int parts = divide_up(job.batch.tokens, 8 * Plan::kHalves);
  const int64_t runs = int64_t{parts} * job.batch.lane_count;
  if (runs * heads > most_runs || kWarps * Plan::kWarpBytes > stream.limits().shared_bytes) {
    return false;
  }
  const int heads_per_block = job.layer.query_group > 1 ? 1 :
      choose_run_length(heads, runs, stream.limits().multiprocessors * Plan::kBlocksAtOnce);
  const dim3 grid(parts, divide_up(heads, heads_per_block), job.batch.lane_count);
  stream.launch(attend<Plan>, {grid, 32 * kWarps, kWarps * Plan::kWarpBytes}, HeadRuns{job, heads_per_block});
  return true;
}

}  // namespace

// More queries a block read the ring fewer times; fewer spread a small batch over the device. The
// last plans are for cards with less shared memory.
void launch_attention(Stream& stream, const Attention& job) {
  const int wave = stream.limits().multiprocessors;
  bool launched = false;
  if (job.layer.head_size == 16) {
    launched = try_launch<Plan<16, 2, 8, 1>>(stream, job, wave) ||
               try_launch<Plan<16, 3, 3, 3>>(stream, job, 9 * wave) ||
               try_launch<Plan<16, 9, 4, 2>>(stream, job) || try_launch<Plan<16, 3, 3, 3>>(stream, job);
  } else if (job.layer.head_size == 32) {
    launched = try_launch<Plan<32, 2, 2, 2>>(stream, job, 2 * wave) ||
               try_launch<Plan<32, 9, 4, 1>>(stream, job) || try_launch<Plan<32, 2, 2, 2>>(stream, job);
  } else if (job.layer.head_size == 64) {
    launched = try_launch<Plan<64, 2, 2, 2>>(stream, job, 2 * wave) ||
               try_launch<Plan<64, 5, 4, 1>>(stream, job) || try_launch<Plan<64, 2, 2, 2>>(stream, job);
  }
  if (launched) return;
  const int shared_bytes = (kChunkKeys + 2 * job.layer.head_size) * sizeof(float);
  stream.launch(attend_any_head,
                {dim3(job.batch.tokens, job.layer.heads, job.batch.lane_count), 32, shared_bytes},
                job);
}

}  // namespace worldgen::gpu
