// Attention over the ring, in place.
//
// The visible keys are cut into chunks of 32, which are dealt in turn to a fixed number of warps.
// A warp streams its chunks through its own part of shared memory and keeps a running result for
// the block's queries; at the end the warps' results are merged in order. A batch may change how
// many queries a block takes, but never which keys are summed together.
//
// Small heads make exponentials the scarce unit, so some are polynomials and little else is spent
// on a score. bf16 has the exponent range of fp32, so a weight is first taken as exp2(score), with
// no maximum. A query whose weights near either end of that range is done again with an online one.

#include <algorithm>

#include "gpu/kernels/heads.cuh"
#include "gpu/kernels/launches.h"

namespace worldgen::gpu {
namespace {

constexpr int kChunkKeys = 32;
constexpr float kLargestWeightSum = 0x1p90F;

template <int kHeadSize>
struct Chunk {
  static constexpr int kWarps = kHeadSize == 64 ? 4 : 8;
  static constexpr int kPolynomials = kHeadSize == 16 ? 2 : 1;  // of a thread's 8 weights in a row
  static constexpr int kPieces = kHeadSize / 8;  // of 16 bytes, in a key
  static constexpr int kKeyBytes = kChunkKeys * kHeadSize * 2;
  static constexpr int kBytes = 2 * kKeyBytes;  // keys, then values

  // Permuted so that eight keys' pieces fall in different banks. Heads of 64 lie so in the ring.
  __device__ static uint32_t offset(int key, int piece) {
    return (key * kPieces + (piece ^ (key * kPieces / 8 % kPieces))) * 16;
  }

  __device__ static uint32_t first_piece() {
    const int piece = threadIdx.x % 32;
    return kHeadSize == 64 ? 16 * piece : offset(piece / kPieces, piece % kPieces);
  }

  // The three addresses are those of this thread's first piece. Keys past `key_count` become zeros,
  // since the ring holds anything there.
  __device__ static void fetch(uint32_t to, const Bf16* keys, const Bf16* values, int key_count) {
    constexpr int kKeysPerRound = 32 / kPieces;
    const int first_key = threadIdx.x % 32 / kPieces;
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
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int step = 0; step < kHeadSize / 16; ++step) {
        load_matrices(keys[half][step],
                      from + offset(16 * half + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
        load_matrices_transposed(
            values[half][step],
            from + kKeyBytes + offset(16 * half + lane % 16, 2 * step + lane / 16));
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

  __device__ void load(const Attention& job, int first_row, int row_count) {
#pragma unroll
    for (int i = 0; i < kHeadSize / 2; ++i) sums[i] = maximum[i % 2] = weight[i % 2] = 0;
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < kHeadSize / 4; ++i) {
      const int row = lane / 4 + i % 2 * 8;
      const int column = blockIdx.y * kHeadSize + i / 2 * 8 + lane % 4 * 2;
      const float2 pair = row < row_count ? load_pair(job.queries.at(first_row + row, column)) : float2{};
      queries[i / 4][i % 4] =
          pack_bf16(pair.x * job.layer.logit_scale, pair.y * job.layer.logit_scale);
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

// A block takes kHalves · 8 queries. A warp's results reuse its stages, and leave one free.
template <int kSize, int kHalfTiles, int kStageCount, int kBlocks>
struct Plan {
  static constexpr int kHeadSize = kSize, kHalves = kHalfTiles, kStages = kStageCount;
  static constexpr int kBlocksAtOnce = kBlocks;  // on a multiprocessor
  using Keys = Chunk<kHeadSize>;
  using Tile = QueryTile<kHeadSize>;
  static constexpr int kKeyStride = Keys::kWarps * kChunkKeys;
  static constexpr int kResultBytes = 8 * kHalves * Tile::kResultFloats * 4;
  static constexpr int kWarpBytes =
      std::max(kStages, divide_up(kResultBytes, Keys::kBytes) + 1) * Keys::kBytes;
};

// One warp's view of one head's ring.
template <int kHeadSize>
struct WarpRing {
  const Bf16* keys;  // at this thread's first piece
  size_t values_offset;
  int key_count, first_key;

  __device__ void fetch(uint32_t stage, int key) const {
    if (key >= key_count) return;
    const Bf16* source = keys + key * kHeadSize;
    Chunk<kHeadSize>::fetch(stage + Chunk<kHeadSize>::first_piece(), source, source + values_offset,
                            key_count - key);
  }
};

// Replaces the results of the rows that have a bit in `unsafe_rows`. Rare, so it is kept simple.
template <int kHeadSize>
__device__ __noinline__ void redo_online(const Attention& job, WarpRing<kHeadSize> ring,
                                         int first_row, int row_count, uint32_t unsafe_rows,
                                         float* results, uint32_t stage) {
  QueryTile<kHeadSize> tile;
  tile.load(job, first_row, row_count);
  tile.maximum[0] = tile.maximum[1] = -INFINITY;
  for (int key = ring.first_key; key < ring.key_count; key += Chunk<kHeadSize>::kWarps * kChunkKeys) {
    __syncwarp();
    ring.fetch(stage, key);
    close_copy_group();
    await_copy_groups<0>();
    __syncwarp();
    tile.template add<true>(Chunk<kHeadSize>(stage), ring.key_count - key, true);
  }
  tile.store(results, 0, (unsafe_rows & 1) != 0);
  tile.store(results, 1, (unsafe_rows & 2) != 0);
}

// blockIdx is (run of queries, head, lane).
template <typename Plan>
__global__ void __launch_bounds__(32 * Plan::Keys::kWarps, Plan::kBlocksAtOnce)
    attend(const __grid_constant__ Attention job) {
  using Keys = typename Plan::Keys;
  using Tile = typename Plan::Tile;
  constexpr int kHeadSize = Plan::kHeadSize, kStages = Plan::kStages;
  constexpr int kTiles = divide_up(Plan::kHalves, 2);
  extern __shared__ __align__(1024) unsigned char shared[];
  release_next_kernel();

  const LayerView& layer = job.layer;
  const Lane& lane = job.batch.lanes[blockIdx.z];
  if (lane.cache == nullptr) return await_inputs();
  const int tokens = job.batch.tokens;
  const RingView view = lane.rings[layer.ring];
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0);
  const Bf16* head = lane.cache + layer.at(blockIdx.y / layer.query_group, 0);
  const WarpRing<kHeadSize> ring{head + layer.keys + threadIdx.x % 32 * 8, layer.values - layer.keys,
                                 view.visible_slots * tokens, warp * kChunkKeys};
  const uint32_t stages = shared_address(shared) + warp * Plan::kWarpBytes;

  // Past frames are fetched before this one is projected.
  const auto is_past = [&](int key) {
    const int fresh = view.write_slot * tokens;
    return !lane.continues_clip && (key + kChunkKeys <= fresh || key >= fresh + tokens);
  };
  uint32_t fetched = 0;
#pragma unroll
  for (int stage = 0; stage < kStages; ++stage) {
    const int key = ring.first_key + stage * Plan::kKeyStride;
    if (is_past(key)) {
      ring.fetch(stages + stage * Keys::kBytes, key);
      fetched |= 1U << stage;
    }
  }
  await_inputs();
#pragma unroll
  for (int stage = 0; stage < kStages; ++stage) {
    if ((fetched >> stage & 1) == 0) {
      ring.fetch(stages + stage * Keys::kBytes, ring.first_key + stage * Plan::kKeyStride);
    }
    close_copy_group();
  }

  const int first_token = blockIdx.x * Plan::kHalves * 8;
  const int first_row = blockIdx.z * tokens + first_token;
  const int row_count = min(tokens - first_token, Plan::kHalves * 8);
  Tile tiles[kTiles];
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    tiles[tile].load(job, first_row + 16 * tile, row_count - 16 * tile);
  }
  int stage = 0;
  for (int key = ring.first_key; key < ring.key_count; key += Plan::kKeyStride) {
    await_copy_groups<kStages - 1>();
    __syncwarp();
    const Keys chunk(stages + stage * Keys::kBytes);
    __syncwarp();
    ring.fetch(stages + stage * Keys::kBytes, key + kStages * Plan::kKeyStride);
    close_copy_group();
    stage = stage + 1 == kStages ? 0 : stage + 1;
    const auto add = [&](int key_count) {
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        tiles[tile].template add<false>(chunk, key_count, 2 * tile + 1 < Plan::kHalves);
      }
    };
    ring.key_count - key >= kChunkKeys ? add(kChunkKeys) : add(ring.key_count - key);
  }
  if (job.keys_ahead > 0 && blockIdx.x == 0 && threadIdx.x < 2) {
    prefetch(head + (threadIdx.x == 0 ? job.next_keys : job.next_values),
             min(job.keys_ahead, ring.key_count) * kHeadSize * 2);
  }

  float* results = reinterpret_cast<float*>(shared + warp * Plan::kWarpBytes);
  uint32_t unsafe_rows = 0;
#pragma unroll
  for (int half = 0; half < Plan::kHalves; ++half) {
    const bool unsafe = tiles[half / 2].store(results + half / 2 * 16 * Tile::kResultFloats, half % 2);
    unsafe_rows |= uint32_t{unsafe} << half;
  }
  for (int row = 0; __any_sync(kWholeWarp, unsafe_rows != 0); row += 16, unsafe_rows >>= 2) {
    if (!__any_sync(kWholeWarp, (unsafe_rows & 3) != 0)) continue;
    redo_online(job, ring, first_row + row, row_count - row, unsafe_rows,
                results + row * Tile::kResultFloats, stages + Plan::kWarpBytes - Keys::kBytes);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < row_count * Keys::kPieces; i += 32 * Keys::kWarps) {
    const int row = i / Keys::kPieces;
    const int feature = i % Keys::kPieces * 8;
    merge_warps<kHeadSize>(reinterpret_cast<float*>(shared) + row * Tile::kResultFloats,
                           Plan::kWarpBytes / 4, feature)
        .store(job.output.at(first_row + row, blockIdx.y * kHeadSize + feature));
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

// Launches this plan unless it needs more than `most_blocks` or more memory than there is.
template <typename Plan>
bool try_launch(Stream& stream, const Attention& job, int most_blocks = INT32_MAX) {
  constexpr int kWarps = Plan::Keys::kWarps;
  const LaunchShape shape{dim3(divide_up(job.batch.tokens, 8 * Plan::kHalves),
                               job.layer.query_heads(), job.batch.lane_count),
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
void launch_attention(Stream& stream, const Attention& job) {
  const int wave = stream.limits().multiprocessors;
  bool launched = false;
  if (job.layer.head_size == 16) {
    launched = try_launch<Plan<16, 2, 8, 1>>(stream, job, wave) ||
               try_launch<Plan<16, 3, 4, 3>>(stream, job, 3 * wave) ||
               try_launch<Plan<16, 9, 4, 2>>(stream, job);
  } else if (job.layer.head_size == 32) {
    launched = try_launch<Plan<32, 2, 3, 2>>(stream, job, 2 * wave) ||
               try_launch<Plan<32, 9, 3, 1>>(stream, job) ||
               try_launch<Plan<32, 2, 3, 2>>(stream, job);
  } else if (job.layer.head_size == 64) {
    launched = try_launch<Plan<64, 2, 3, 2>>(stream, job, 2 * wave) ||
               try_launch<Plan<64, 6, 3, 1>>(stream, job);
  }
  if (launched) return;
  const int shared_bytes = (kChunkKeys + 2 * job.layer.head_size) * sizeof(float);
  stream.launch(attend_any_head,
                {dim3(job.batch.tokens, job.layer.heads, job.batch.lane_count), 32, shared_bytes},
                job);
}

}  // namespace worldgen::gpu
