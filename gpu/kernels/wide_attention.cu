// Attention for large frames, on Hopper's warpgroup instructions.
//
// Normed heads bound the logits, so softmax needs no maximum: a weight is just exp2(score), and
// partial results add up. A warpgroup keeps 64 queries in registers and walks over the ring in
// chunks, which the copy engine brings in as they lie. While it exponentiates one chunk's scores,
// the tensor cores apply the chunk before to its values.
//
// A block has kRowGroups warpgroups that share each chunk, times kKeyGroups that take the chunks in
// turn. Both follow from the size of a frame, never from the batch.

#include "gpu/kernels/launches.h"
#include "gpu/kernels/tile_engine.cuh"

namespace worldgen::gpu {
namespace {

constexpr int kHeadSize = 64;
constexpr int kBarrierBytes = 1024;
constexpr int kRingBytes = 192 << 10;
constexpr int kOnesBytes = 16 * kPanelRowBytes;
constexpr uint32_t kTwoOnes = 0x3F803F80;
constexpr int kResultFloats = kHeadSize + 8;  // a row's sums, then its weight

template <int kRows, int kKeys, int kChunk, int kPolynomials, bool kTurns, bool kOnes = false>
struct Plan {
  static constexpr int kRowGroups = kRows, kKeyGroups = kKeys;
  static constexpr int kChunkKeys = kChunk;
  static constexpr int kPolynomialsIn16 = kPolynomials;  // weights that avoid the exponential unit
  static constexpr bool kTakesTurns = kTurns;  // two warpgroups alternate at the tensor cores
  static constexpr bool kSumsByOnes = kOnes;
  static constexpr int kThreads = kRowGroups * kKeyGroups * kWarpgroupThreads;
  static constexpr int kKeyBytes = kChunkKeys * kPanelRowBytes;
  static constexpr int kStages = kRingBytes / (2 * kKeyBytes) / kKeyGroups;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// These take their left operand from registers, which come after the accumulators.
#define WG_FIRST_32                                                                               \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25" \
  ",%26,%27,%28,%29,%30,%31"
#define WG_FIRST_64                                                                              \
  WG_FIRST_32                                                                                    \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54" \
  ",%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define WG_LEFT_AND_RIGHT \
  "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(kAdds ? 1 : 0), "n"(kTransposed ? 1 : 0)

template <bool kAdds, bool kTransposed>
__device__ void multiply(float (&sums)[32], const uint32_t* a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" WG_FIRST_32
               "}, {%32,%33,%34,%35}, %36, %37, 1, 1, %38;"
               : WG_SUMS_64
               : WG_LEFT_AND_RIGHT);
}
template <bool kAdds, bool kTransposed>
__device__ void multiply(float (&sums)[36], const uint32_t* a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n72k16.f32.bf16.bf16 {" WG_FIRST_32
               ",%32,%33,%34,%35}, {%36,%37,%38,%39}, %40, %41, 1, 1, %42;"
               : WG_SUMS_64, WG_FOUR(32)
               : WG_LEFT_AND_RIGHT);
}
template <bool kAdds, bool kTransposed>
__device__ void multiply(float (&sums)[64], const uint32_t* a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" WG_FIRST_64
               "}, {%64,%65,%66,%67}, %68, %69, 1, 1, %70;"
               : WG_SUMS_128
               : WG_LEFT_AND_RIGHT);
}

// One warpgroup's 64 queries. A thread has rows lane / 4 and 8 + lane / 4 of its warp's 16.
template <typename Plan>
struct Queries {
  static constexpr int kScores = Plan::kChunkKeys / 2;
  uint32_t queries[16];
  float scores[kScores];
  uint32_t weights[kScores / 2];
  uint32_t ones;
  float sums[Plan::kSumsByOnes ? 36 : 32];
  float totals[4];  // two for each row

  __device__ void load(const Panels& source, int row, int first_column, float scale) {
#pragma unroll
    for (int i = 0; i < (Plan::kSumsByOnes ? 36 : 32); ++i) sums[i] = totals[i % 4] = 0;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const uint32_t pair = *reinterpret_cast<const uint32_t*>(
          source.at(row + i % 2 * 8, first_column + i / 2 * 8 + threadIdx.x % 4 * 2));
      queries[i] = pack_bf16(from_bf16(pair) * scale, from_bf16(pair >> 16) * scale);
    }
  }

  __device__ void start_scores(uint32_t keys) {
#pragma unroll
    for (int i = 0; i < kScores; ++i) asm volatile("" : "=f"(scores[i]));  // the old values are not read
    begin_products();
    multiply<false, false>(scores, queries, descriptor({keys}));
#pragma unroll
    for (int step = 1; step < 4; ++step) {
      multiply<true, false>(scores, &queries[4 * step], descriptor({keys, step}));
    }
    close_products();
  }

  __device__ void start_sums(uint32_t values) {
    begin_products();
    // A descriptor counts in 16 bytes, and a step is 16 rows.
#pragma unroll
    for (int step = 0; step < Plan::kChunkKeys / 16; ++step) {
      multiply<true, true>(sums, &weights[4 * step],
                           descriptor({values}) + ((ones - values) << 12) + step * (kPanelRowBytes - (kPanelRowBytes << 16)));
    }
    close_products();
  }

  __device__ void exponentiate() {
    pin(scores);
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      const bool by_polynomial = i * Plan::kPolynomialsIn16 % 16 < Plan::kPolynomialsIn16;
      scores[i] = by_polynomial ? polynomial_exp2(scores[i]) : fast_exp2(scores[i]);
      if (!Plan::kSumsByOnes) totals[i % 4] += scores[i];
    }
    pin(scores);
  }

  // Only when no product is reading the weights.
  __device__ void round_weights() {
    pin(sums);
    pin(scores);
#pragma unroll
    for (int i = 0; i < kScores / 2; ++i) {
      weights[i] = pack_bf16(scores[2 * i], scores[2 * i + 1]);
      asm volatile("" : "+r"(weights[i])::"memory");
    }
  }

  __device__ void store(float* first_row) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float* to = first_row + 8 * row * kResultFloats;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        reinterpret_cast<float2*>(to)[4 * i + threadIdx.x % 4] = {sums[4 * i + 2 * row],
                                                                  sums[4 * i + 2 * row + 1]};
      }
      if constexpr (Plan::kSumsByOnes) to[kHeadSize] = sums[32 + 2 * row]; else
      to[kHeadSize] = sum_across<4>(totals[2 * row] + totals[2 * row + 1]);
    }
  }
};

// A key group's stages, which hold its chunks in turn: keys, then values.
template <typename Plan>
struct Chunks {
  uint32_t barriers, tiles;
  const Bf16* ring;  // at the group's first chunk
  size_t values_offset;
  int count;

  __device__ uint32_t full(unsigned chunk) const { return barriers + 16 * (chunk % Plan::kStages); }
  __device__ uint32_t empty(unsigned chunk) const { return full(chunk) + 8; }
  __device__ static int parity(unsigned chunk) { return chunk / Plan::kStages % 2; }
  __device__ uint32_t keys(unsigned chunk) const {
    return tiles + chunk % Plan::kStages * 2 * Plan::kKeyBytes;
  }
  __device__ uint32_t values(unsigned chunk) const { return keys(chunk) + Plan::kKeyBytes; }

  // One warp calls this.
  __device__ void fetch(int chunk) const {
    if (chunk >= count) return;
    if (chunk >= Plan::kStages) await_phase(empty(chunk), parity(chunk) ^ 1);
    const Bf16* from = ring + chunk * Plan::kKeyGroups * Plan::kChunkKeys * kHeadSize;
    expect_copies(full(chunk), 2 * Plan::kKeyBytes);
    copy_tile(keys(chunk), from, Plan::kKeyBytes, full(chunk));
    copy_tile(values(chunk), from + values_offset, Plan::kKeyBytes, full(chunk));
  }
};

template <typename Plan>
__device__ void walk_ring(Queries<Plan>& tile, const Chunks<Plan>& chunks, int group,
                          bool fetches) {
  // A stage that other warpgroups read too is refilled a chunk later, when they have left it.
  constexpr int kLag = Plan::kRowGroups > 1 ? 3 : 2;
  constexpr int kBoth = 2 * kWarpgroupThreads;
  if (chunks.count == 0) return;
  await_phase(chunks.full(0), 0);
  tile.start_scores(chunks.keys(0));
  await_products<0>();
  tile.exponentiate();
  if (Plan::kTakesTurns && group == 1 && chunks.count > 1) signal_threads(1, kBoth);
#pragma unroll 1
  for (int chunk = 1; chunk < chunks.count; ++chunk) {
    await_phase(chunks.full(chunk), chunks.parity(chunk));
    // At the end of the loop, ptxas would move this wait ahead of the exponentials.
    await_products<0>();
    tile.round_weights();
    if (Plan::kTakesTurns) sync_threads(1 + group, kBoth);
    tile.start_scores(chunks.keys(chunk));
    tile.start_sums(chunks.values(chunk - 1));
    if (Plan::kTakesTurns && (group == 0 || chunk + 1 < chunks.count)) {
      signal_threads(2 - group, kBoth);
    }
    if (chunk >= 2 && threadIdx.x % 32 == 0) arrive(chunks.empty(chunk - 2));
    if (fetches && chunk >= kLag) chunks.fetch(chunk - kLag + Plan::kStages);
    __syncwarp();
    await_products<1>();
    tile.exponentiate();
  }
  await_products<0>();
  tile.round_weights();
  tile.start_sums(chunks.values(chunks.count - 1));
  await_products<0>();
  pin(tile.sums);
}

// A short ring is over before the stages could hide the latency of memory. So the blocks that read
// it ask for all of it at once, in pieces of 16 keys.
__device__ void prefetch_share(const Attention& job, const Lane& lane, int key_count) {
  const LayerView& layer = job.layer;
  const int sharers = gridDim.x * layer.query_group;
  const int piece = threadIdx.x / 2 * sharers + blockIdx.y % layer.query_group * gridDim.x + blockIdx.x;
  if (16 * piece >= key_count) return;
  prefetch(lane.cache + (threadIdx.x % 2 == 0 ? layer.keys : layer.values) +
               layer.at(blockIdx.y / layer.query_group, 16 * piece),
           16 * kPanelRowBytes);
}

template <typename Plan>
__device__ void attend_block(const Attention& job) {
  extern __shared__ __align__(1024) unsigned char shared[];
  constexpr int kRows = 64 * Plan::kRowGroups;
  release_next_kernel();
  const LayerView& layer = job.layer;
  const Lane& lane = job.batch.lanes[blockIdx.z];
  if (lane.cache == nullptr) return await_inputs();
  if (threadIdx.x < Plan::kStages * Plan::kKeyGroups) {
    init_barrier(shared_address(shared) + 16 * threadIdx.x, 1);
    init_barrier(shared_address(shared) + 16 * threadIdx.x + 8, 4 * Plan::kRowGroups);
  }
  if (threadIdx.x < 128) {
    reinterpret_cast<uint4*>(shared + kBarrierBytes + kRingBytes)[threadIdx.x] = {kTwoOnes, kTwoOnes, kTwoOnes, kTwoOnes};
  }
  publish_shared_writes();
  __syncthreads();

  const int warp = warp_uniform(threadIdx.x / 32);
  const int key_group = warp / 4 / Plan::kRowGroups;
  const int block_row = warp % (4 * Plan::kRowGroups) * 16 + threadIdx.x % 32 / 4;
  const bool fetches = warp % (4 * Plan::kRowGroups) == 0;
  const int all_chunks = lane.rings[layer.ring].visible_slots * job.batch.tokens / Plan::kChunkKeys;
  const Chunks<Plan> chunks{
      shared_address(shared) + 16 * Plan::kStages * key_group,
      shared_address(shared) + kBarrierBytes + key_group * Plan::kStages * 2 * Plan::kKeyBytes,
      lane.cache + layer.keys + layer.at(blockIdx.y / layer.query_group, key_group * Plan::kChunkKeys),
      layer.values - layer.keys,
      warp_uniform(divide_up(all_chunks - key_group, Plan::kKeyGroups))};
  if (Plan::kRowGroups == 1) prefetch_share(job, lane, all_chunks * Plan::kChunkKeys);
  await_inputs();
  for (int chunk = 0; fetches && chunk < Plan::kStages; ++chunk) chunks.fetch(chunk);
  __syncwarp();

  const int first_row = blockIdx.z * job.batch.tokens + blockIdx.x * kRows;
  Queries<Plan> tile;
  tile.ones = shared_address(shared) + kBarrierBytes + kRingBytes;
  tile.load(job.queries, first_row + block_row, blockIdx.y * kHeadSize, layer.logit_scale);
  walk_ring(tile, chunks, warp / 4, fetches);

  __syncthreads();
  float* results = reinterpret_cast<float*>(shared + kBarrierBytes);
  tile.store(results + (key_group * kRows + block_row) * kResultFloats);
  __syncthreads();
  for (int i = threadIdx.x; i < kRows * 8; i += Plan::kThreads) {
    Octet sums{};
    float weight = 0;
#pragma unroll
    for (int group = 0; group < Plan::kKeyGroups; ++group) {
      const float* row = results + (group * kRows + i / 8) * kResultFloats;
      const Octet part = Octet::load(row + i % 8 * 8);
#pragma unroll
      for (int j = 0; j < 8; ++j) sums[j] += part[j];
      weight += row[kHeadSize];
    }
    (sums * __fdividef(1, weight))
        .store(job.output.at(first_row + i / 8, blockIdx.y * kHeadSize + i % 8 * 8));
  }
}

#else

template <typename Plan>
__device__ void attend_block(const Attention& /*job*/) {
  __trap();
}

#endif

// blockIdx is (run of queries, head, lane).
template <typename Plan>
__global__ void __launch_bounds__(Plan::kThreads, 1)
    attend_wide(const __grid_constant__ Attention job) {
  attend_block<Plan>(job);
}

template <typename Plan>
void launch(Stream& stream, const Attention& job) {
  const dim3 grid(job.batch.tokens / (64 * Plan::kRowGroups), job.layer.query_heads(),
                  job.batch.lane_count);
  stream.launch(attend_wide<Plan>, {grid, Plan::kThreads, kBarrierBytes + kRingBytes + kOnesBytes}, job);
}

}  // namespace

void launch_wide_attention(Stream& stream, const Attention& job) {
  // The count of multiprocessors is fixed here, so that all cards of this kind sum alike.
  constexpr int kFillsDevice = 128;
  if (job.batch.tokens / 128 * job.layer.query_heads() >= kFillsDevice) {
    launch<Plan<2, 1, 128, 6, true, true>>(stream, job);
  } else {
    launch<Plan<1, 2, 128, 6, false, true>>(stream, job);
  }
}

}  // namespace worldgen::gpu
