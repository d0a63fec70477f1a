// The Tile of ring_walk.cuh for bf16. Normed heads bound the logits, so softmax needs no maximum:
// a weight is just exp2(score).

#include "gpu/kernels/attention/warpgroup/ring_walk.cuh"

namespace worldgen::gpu {
namespace {

// sums[64, 72] += a · values. The descriptor's column step leads from the 64 values to 8 more.
__device__ void multiply_values(float (&sums)[36], const uint32_t* a, uint64_t values) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n72k16.f32.bf16.bf16 {" WG_FIRST_36
               "}, {%36,%37,%38,%39}, %40, 1, 1, 1, 1;"
               : WG_SUMS_64, WG_FOUR(32)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(values));
}

// One warpgroup's 64 queries. A thread has rows lane / 4 and 8 + lane / 4 of its warp's 16.
struct BoundedTile {
  static constexpr int kHeadSize = 64, kKeyBytes = kPanelRowBytes;
  static constexpr int kStages = 6, kStageBytes = 2 * kWideChunkKeys * kKeyBytes;
  static constexpr int kSharedBytes = kStages * kStageBytes + 16 * kPanelRowBytes;  // ones last
  static constexpr int kScores = kWideChunkKeys / 2;
  static constexpr int kPolynomialsIn16 = 6;  // weights that avoid the unit for exponentials
  uint32_t queries[16];
  float scores[kScores];
  uint32_t weights[kScores / 2];
  float sums[36] = {};

  __device__ static void write_ones(unsigned char* stages) {
    auto* ones = reinterpret_cast<uint4*>(stages + kStages * kStageBytes);
    if (threadIdx.x < 128) ones[threadIdx.x] = {kTwoOnes, kTwoOnes, kTwoOnes, kTwoOnes};
  }

  __device__ void load(const RingPlan& job, const BlockQueries& block, int row) {
    load_queries(queries, job, block, row, job.layer.logit_scale);
    pin(queries);
  }

  __device__ void start_scores(uint32_t keys) {
    forget(scores);
    begin_products();
    register_product<false>(scores, queries, descriptor({keys}));
#pragma unroll
    for (int step = 1; step < 4; ++step) {
      register_product<true>(scores, &queries[4 * step], descriptor({keys, step}));
    }
    close_products();
  }

  __device__ void start_sums(uint32_t values, uint32_t ones) {
    const uint64_t first = descriptor({values}) + ((ones - values) >> 4 << 16);
    begin_products();
    // A descriptor counts in 16 bytes, and a step is 16 rows nearer to the ones.
#pragma unroll
    for (int step = 0; step < kWideChunkKeys / 16; ++step) {
      multiply_values(sums, &weights[4 * step],
                      first + step * (kPanelRowBytes - (kPanelRowBytes << 16)));
    }
    close_products();
  }

  __device__ void weigh(int /*keys*/) {
    pin(scores);
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      const bool by_polynomial = i * kPolynomialsIn16 % 16 < kPolynomialsIn16;
      scores[i] = by_polynomial ? polynomial_exp2(scores[i]) : fast_exp2(scores[i]);
    }
    pin(scores);
  }

  // Only when no product is reading the weights.
  __device__ void pack_weights() {
    pin(sums);
    pin(scores);
#pragma unroll
    for (int i = 0; i < kScores / 2; ++i) weights[i] = pack_bf16(scores[2 * i], scores[2 * i + 1]);
    pin(weights);
  }

  __device__ void finish() { pin(sums); }
  __device__ void store(const Results<kHeadSize>& results, int row) const {
    results.store(row, sums, {0, 0}, {sums[32], sums[34]});
  }
};

}  // namespace

void launch_wide_attention(Stream& stream, const AttentionJob& job) {
  launch_ring_walk<BoundedTile>(stream, job);
}

}  // namespace worldgen::gpu
