// The Tile of ring_walk.cuh for a ring in fp8.

#include "gpu/kernels/attention/fp8_softmax.cuh"
#include "gpu/kernels/attention/warpgroup/ring_walk.cuh"

namespace worldgen::gpu {
namespace {

#define FOUR_PAIRS(i) \
  "+r"(pairs[i]), "+r"(pairs[(i) + 1]), "+r"(pairs[(i) + 2]), "+r"(pairs[(i) + 3])
#define OPERANDS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor(b)), "n"(kAdds ? 1 : 0)

// pairs[64, 128] = a · bᵀ in fp16, plus the old ones if kAdds.
template <bool kAdds>
__device__ void multiply_keys(uint32_t (&pairs)[32], const uint32_t* a, const Operand& b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k32.f16.e4m3.e4m3 {" WG_FIRST_32
               "}, {%32,%33,%34,%35}, %36, %37, 1, 1;"
               : FOUR_PAIRS(0), FOUR_PAIRS(4), FOUR_PAIRS(8), FOUR_PAIRS(12), FOUR_PAIRS(16),
                 FOUR_PAIRS(20), FOUR_PAIRS(24), FOUR_PAIRS(28)
               : OPERANDS);
}

// The same in fp32, for a head's features and 8 columns of ones.
template <bool kAdds, int kCount>
__device__ void multiply_values(float (&sums)[kCount], const uint32_t* a, const Operand& b) {
  if constexpr (kCount == 20) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n40k32.f32.e4m3.e4m3 {" WG_FIRST_20
                 "}, {%20,%21,%22,%23}, %24, %25, 1, 1;"
                 : WG_SUMS_32, WG_FOUR(16)
                 : OPERANDS);
  } else if constexpr (kCount == 36) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n72k32.f32.e4m3.e4m3 {" WG_FIRST_36
                 "}, {%36,%37,%38,%39}, %40, %41, 1, 1;"
                 : WG_SUMS_64, WG_FOUR(32)
                 : OPERANDS);
  } else {
    asm volatile("wgmma.mma_async.sync.aligned.m64n136k32.f32.e4m3.e4m3 {" WG_FIRST_68
                 "}, {%68,%69,%70,%71}, %72, %73, 1, 1;"
                 : WG_SUMS_128, WG_FOUR(64)
                 : OPERANDS);
  }
}

// One warpgroup's 64 queries. Each stage ends in ones, as 8 more features of its values.
template <int kSize>
struct Fp8Tile {
  static constexpr int kHeadSize = kSize, kKeyBytes = kSize;
  static constexpr int kOnesBytes = 8 * kWideChunkKeys;
  static constexpr int kStages = kSize == kLongHead ? 6 : 8;
  static constexpr int kStageBytes = 2 * kWideChunkKeys * kKeyBytes + kOnesBytes;
  static constexpr int kSharedBytes = kStages * kStageBytes;
  uint32_t queries[kSize / 8];
  uint32_t scores[kWideChunkKeys / 4], weights[kWideChunkKeys / 8];
  float products[kSize / 2 + 4] = {}, sums[kSize / 2 + 4] = {};
  Fp8Softmax softmax;

  __device__ static void write_ones(unsigned char* stages) {
    static_assert(kOnesBytes == 4 * kRingThreads);
#pragma unroll
    for (int stage = 1; stage <= kStages; ++stage) {
      reinterpret_cast<uint32_t*>(stages + stage * kStageBytes - kOnesBytes)[threadIdx.x] =
          kFourFp8Ones;
    }
  }

  __device__ void load(const RingPlan& job, const BlockQueries& block, int row) {
    load_fp8_queries(queries, job, block, row);
    pin(queries);
  }

  __device__ void start_scores(uint32_t keys) {
    forget(scores);
    begin_products();
    multiply_keys<false>(scores, queries, fp8_keys(keys, kSize, 0));
#pragma unroll
    for (int step = 1; step < kSize / 32; ++step)
      multiply_keys<true>(scores, &queries[4 * step], fp8_keys(keys, kSize, step));
    close_products();
  }

  __device__ void start_sums(uint32_t values, uint32_t /*end_of_stages*/) {
    begin_products();
    multiply_values<false>(products, weights, fp8_values(values, 0));
#pragma unroll
    for (int step = 1; step < kWideChunkKeys / 32; ++step)
      multiply_values<true>(products, &weights[4 * step], fp8_values(values, step));
    close_products();
  }

  __device__ void weigh(int keys) {
    pin(scores);
    softmax.encode(scores, keys);
    pin(scores);
  }

  // Only when no product is running.
  __device__ void pack_weights() {
    finish();
    pin(scores);
    softmax.pack(scores, weights);
    pin(weights);
  }

  __device__ void finish() {
    pin(products);
    softmax.add(sums, products);
    pin(sums);
  }

  __device__ void store(const Results<kSize>& results, int row) const {
    softmax.store(results, row, sums);
  }
};

}  // namespace

void launch_fp8_attention(Stream& stream, const AttentionJob& job) {
  launch_for_head_size<Fp8Tile>(stream, job);
}

}  // namespace worldgen::gpu
