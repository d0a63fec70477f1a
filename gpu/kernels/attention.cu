// Attention over the ring, in place, with an online softmax.
//
// The visible keys are cut into chunks of 32, which are dealt in turn to a fixed number of warps.
// A warp streams its chunks through its own part of shared memory and keeps a running result for
// kTiles tiles of 16 queries; at the end the warps' results are merged in order. A batch may change
// how many tiles a block takes, but never which keys are summed together.
//
// Small heads make exponentials the scarce unit, so little else is spent on a score. The running
// maximum is updated only on a warp's first chunk and on a partial last one: bf16 has the exponent
// range of fp32, so weights above 1 lose nothing. A tile whose weights come near overflow is done
// again with an update on every chunk.

#include "gpu/kernels/heads.cuh"
#include "gpu/kernels/launches.h"

namespace worldgen::gpu {
namespace {

constexpr int kChunkKeys = 32;
constexpr float kLargestWeightSum = 0x1p90F;
constexpr float kLog2E = 1.44269504F;

template <int kHeadSize>
struct Chunk {
  static constexpr int kWarps = kHeadSize == 64 ? 4 : 8;
  static constexpr int kPieces = kHeadSize / 8;  // of 16 bytes, in a key
  static constexpr int kKeyBytes = kChunkKeys * kHeadSize * 2;
  static constexpr int kBytes = 2 * kKeyBytes;  // keys, then values

  // Permuted so that eight keys' pieces fall in different banks.
  __device__ static uint32_t offset(int key, int piece) {
    return (key * kPieces + (piece ^ (key * kPieces / 8 % kPieces))) * 16;
  }

  // The three addresses are those of this thread's first piece. Keys past `key_count` become zeros,
  // since the ring holds anything there.
  __device__ static void fetch(uint32_t to, const Bf16* keys, const Bf16* values, int key_count) {
    constexpr int kKeysPerRound = 32 / kPieces;
    const int first_key = threadIdx.x % 32 / kPieces;
#pragma unroll
    for (int round = 0; round < kPieces; ++round) {
      const bool present = round * kKeysPerRound + first_key < key_count;
      const uint32_t target = (to + round * 512) ^ (round * 4 % kPieces * 16);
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
  uint32_t queries[kHeadSize / 16][4];
  float sums[kHeadSize / 2];
  float maximum[2];  // of scores, in powers of two
  float weight[2];   // this thread's share

  __device__ void clear() {
#pragma unroll
    for (float& sum : sums) sum = 0;
    maximum[0] = maximum[1] = -INFINITY;
    weight[0] = weight[1] = 0;
  }

  __device__ void load(const Panels& source, int first_row, int row_count, int first_column) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < kHeadSize / 4; ++i) {
      const int row = lane / 4 + i % 2 * 8;
      const Bf16* pair = source.at(first_row + row, first_column + i / 2 * 8 + lane % 4 * 2);
      queries[i / 4][i % 4] = row < row_count ? *reinterpret_cast<const uint32_t*>(pair) : 0;
    }
  }

  __device__ void raise_maximum(const float (&scores)[16], float scale) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float highest = -INFINITY;
#pragma unroll
      for (int i = 0; i < 8; ++i) highest = fmaxf(highest, scores[i / 2 * 4 + 2 * row + i % 2]);
      highest = fmaxf(maximum[row], max_across<4>(highest) * scale);
      const float factor = fast_exp2(maximum[row] - highest);
      maximum[row] = highest;
      weight[row] *= factor;
#pragma unroll
      for (int i = 0; i < kHeadSize / 4; ++i) sums[i / 2 * 4 + 2 * row + i % 2] *= factor;
    }
  }

  // Returns the sum of this thread's weights in the row.
  __device__ float exponentiate(const float (&scores)[16], float scale, int row,
                                uint32_t (&weights)[2][4]) const {
    float total[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float first = fast_exp2(fmaf(scores[4 * i + 2 * row], scale, -maximum[row]));
      const float second = fast_exp2(fmaf(scores[4 * i + 2 * row + 1], scale, -maximum[row]));
      weights[i / 2][i % 2 * 2 + row] = pack_bf16(first, second);
      total[i] = first + second;
    }
    return (total[0] + total[1]) + (total[2] + total[3]);
  }

  template <bool kRaisesMaximum>
  __device__ void add(const Chunk<kHeadSize>& chunk, int key_count, float scale,
                      bool has_second_row) {
    float scores[16] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int step = 0; step < kHeadSize / 16; ++step) {
        const uint32_t* keys = &chunk.keys[i / 2][step][i % 2 * 2];
        warp_mma(&scores[4 * i], queries[step], keys[0], keys[1]);
      }
    }
    if constexpr (kRaisesMaximum) {
      if (key_count < kChunkKeys) {
        const int own_count = key_count - threadIdx.x % 4 * 2;
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          if (i / 4 * 8 + i % 2 >= own_count) scores[i] = -INFINITY;
        }
      }
      raise_maximum(scores, scale);
    }
    uint32_t weights[2][4] = {};
    weight[0] += exponentiate(scores, scale, 0, weights);
    if (has_second_row) weight[1] += exponentiate(scores, scale, 1, weights);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i < kHeadSize / 8; ++i) {
        const uint32_t* values = &chunk.values[half][i / 2][i % 2 * 2];
        warp_mma(&sums[4 * i], weights[half], values[0], values[1]);
      }
    }
  }

  __device__ bool nears_overflow() const {
    return __any_sync(kWholeWarp, !(weight[0] + weight[1] <= kLargestWeightSum));
  }

  // A row of a warp's result is its sums, then its maximum and weight.
  static constexpr int kResultFloats = kHeadSize + 4;

  __device__ void store(float* results) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float2* to = reinterpret_cast<float2*>(results + (lane / 4 + 8 * row) * kResultFloats);
#pragma unroll
      for (int i = 0; i < kHeadSize / 8; ++i) {
        to[4 * i + lane % 4] = {sums[4 * i + 2 * row], sums[4 * i + 2 * row + 1]};
      }
      const float total = sum_across<4>(weight[row]);
      if (lane % 4 == 0) to[kHeadSize / 2] = {maximum[row], total};
    }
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
  const float inverse = __fdividef(1, weight);
#pragma unroll
  for (float& value : merged.v) value *= inverse;
  return merged;
}

// blockIdx is (run of query tiles, head, lane).
template <int kHeadSize, int kTiles, int kStages>
__global__ void __launch_bounds__(32 * Chunk<kHeadSize>::kWarps, kHeadSize* kTiles <= 96 ? 2 : 1)
    attend(const __grid_constant__ Attention job) {
  using Keys = Chunk<kHeadSize>;
  using Tile = QueryTile<kHeadSize>;
  constexpr int kWarpBytes = kStages * Keys::kBytes;
  constexpr int kKeyStride = Keys::kWarps * kChunkKeys;
  static_assert(kTiles * 16 * Tile::kResultFloats * 4 <= kWarpBytes, "results reuse the stages");
  extern __shared__ __align__(1024) unsigned char shared[];
  release_next_kernel();

  const LayerView& layer = job.layer;
  const Lane& lane = job.batch.lanes[blockIdx.z];
  if (lane.cache == nullptr) return await_inputs();
  const int tokens = job.batch.tokens;
  const RingView ring = lane.rings[layer.ring];
  const int key_count = ring.visible_slots * tokens;
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0);
  const int piece = threadIdx.x % 32;
  const Bf16* keys = lane.cache + layer.keys + layer.at(blockIdx.y, 0) + 8 * piece;
  const uint32_t stages = shared_address(shared) + warp * kWarpBytes;
  const uint32_t first_piece = stages + Keys::offset(piece / Keys::kPieces, piece % Keys::kPieces);
  const auto fetch = [&](int stage, int first_key) {
    if (first_key >= key_count) return;
    const Bf16* source = keys + first_key * kHeadSize;
    Keys::fetch(first_piece + stage * Keys::kBytes, source, source + (layer.values - layer.keys),
                key_count - first_key);
  };

  // With few worlds latency matters most: past frames are fetched before this one is projected.
  const auto is_past = [&](int first_key) {
    const int fresh = ring.write_slot * tokens;
    return kTiles == 1 && !lane.continues_clip &&
           (first_key + kChunkKeys <= fresh || first_key >= fresh + tokens);
  };
  uint32_t fetched = 0;
#pragma unroll
  for (int stage = 0; stage < kStages; ++stage) {
    const int first_key = warp * kChunkKeys + stage * kKeyStride;
    if (is_past(first_key)) {
      fetch(stage, first_key);
      fetched |= 1U << stage;
    }
  }
  await_inputs();

  const int first_token = blockIdx.x * kTiles * 16;
  const int first_row = blockIdx.z * tokens + first_token;
  const int row_count = min(tokens - first_token, kTiles * 16);
  Tile tiles[kTiles];
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    tiles[tile].clear();
    tiles[tile].load(job.queries, first_row + 16 * tile, row_count - 16 * tile,
                     blockIdx.y * kHeadSize);
  }
  const float scale = layer.logit_scale * kLog2E;
  // A frame's last tile often holds just the register token.
  const auto has_second_row = [&](int tile) {
    return tile + 1 < kTiles || 16 * tile + 8 < row_count;
  };
  uint32_t repeated = 0;  // a bit for each tile that is being done again
  do {
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      if ((fetched >> stage & 1) == 0) fetch(stage, warp * kChunkKeys + stage * kKeyStride);
      close_copy_group();
    }
    int stage = 0;
    for (int first_key = warp * kChunkKeys; first_key < key_count; first_key += kKeyStride) {
      await_copy_groups<kStages - 1>();
      __syncwarp();
      const Keys chunk(stages + stage * Keys::kBytes);
      __syncwarp();
      fetch(stage, first_key + kStages * kKeyStride);
      close_copy_group();
      stage = stage + 1 == kStages ? 0 : stage + 1;
      const int keys_left = key_count - first_key;
      if (repeated == 0 && first_key >= kKeyStride && keys_left >= kChunkKeys) {
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          tiles[tile].template add<false>(chunk, keys_left, scale, has_second_row(tile));
        }
      } else {
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          if (repeated != 0 && (repeated >> tile & 1) == 0) continue;
          tiles[tile].template add<true>(chunk, keys_left, scale, has_second_row(tile));
        }
      }
    }
    if (repeated != 0) break;
    fetched = 0;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      if (!tiles[tile].nears_overflow()) continue;
      repeated |= 1U << tile;
      tiles[tile].clear();
    }
  } while (repeated != 0);

  float* results = reinterpret_cast<float*>(shared);
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    tiles[tile].store(results + warp * kWarpBytes / 4 + 16 * tile * Tile::kResultFloats);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < row_count * Keys::kPieces; i += 32 * Keys::kWarps) {
    const int row = i / Keys::kPieces;
    const int feature = i % Keys::kPieces * 8;
    merge_warps<kHeadSize>(results + row * Tile::kResultFloats, kWarpBytes / 4, feature)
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
    query[i] = from_bf16(*job.queries.at(row, blockIdx.y * size + i)) * layer.logit_scale * kLog2E;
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

// Launches this variant unless it needs more than `most_blocks` or more memory than there is.
template <int kHeadSize, int kTiles, int kStages>
bool try_launch(Stream& stream, const Attention& job, int most_blocks = INT32_MAX) {
  constexpr int kWarps = Chunk<kHeadSize>::kWarps;
  const LaunchShape shape{
      dim3(divide_up(job.batch.tokens, 16 * kTiles), job.layer.heads, job.batch.lane_count),
      32 * kWarps, kWarps * kStages * Chunk<kHeadSize>::kBytes};
  if (int64_t{shape.grid.x} * shape.grid.y * shape.grid.z > most_blocks ||
      shape.shared_bytes > stream.limits().shared_bytes) {
    return false;
  }
  stream.launch(attend<kHeadSize, kTiles, kStages>, shape, job);
  return true;
}

}  // namespace

// More tiles a block read the ring fewer times; fewer spread a small batch over the device.
void launch_attention(Stream& stream, const Attention& job) {
  const int wave = stream.limits().multiprocessors;
  bool launched = false;
  if (job.layer.head_size == 16) {
    launched = try_launch<16, 1, 8>(stream, job, wave) ||
               try_launch<16, 1, 4>(stream, job, 2 * wave) ||
               try_launch<16, 2, 4>(stream, job, 2 * wave) ||
               try_launch<16, 3, 4>(stream, job, 2 * wave) || try_launch<16, 5, 4>(stream, job);
  } else if (job.layer.head_size == 32) {
    launched = try_launch<32, 1, 5>(stream, job, wave) ||
               try_launch<32, 1, 3>(stream, job, 2 * wave) ||
               try_launch<32, 3, 3>(stream, job, 2 * wave) || try_launch<32, 5, 3>(stream, job);
  } else if (job.layer.head_size == 64) {
    launched = try_launch<64, 1, 3>(stream, job, 2 * wave) || try_launch<64, 3, 3>(stream, job);
  }
  if (launched) return;
  const int shared_bytes = (kChunkKeys + 2 * job.layer.head_size) * sizeof(float);
  stream.launch(attend_any_head,
                {dim3(job.batch.tokens, job.layer.heads, job.batch.lane_count), 32, shared_bytes},
                job);
}

}  // namespace worldgen::gpu
