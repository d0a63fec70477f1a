// The Tiles of ring_walk.cuh for bf16.

#include "gpu/kernels/attention/softmax.cuh"
#include "gpu/kernels/attention/warp/ring_walk.cuh"

namespace worldgen::gpu {
namespace {

// A warp's kSlices · 16 queries. With two slices, each key is read from shared memory half as
// often.
template <int kSize, int kSlices>
struct Products {
  static constexpr int kHeadSize = kSize, kRows = 16 * kSlices, kKeyBytes = 2 * kSize;
  static constexpr int kPanels = kSize / kPanelColumns, kChunkKeys = kWideChunkKeys / kPanels;
  static constexpr int kPanelBytes = kChunkKeys * kPanelRowBytes;
  uint32_t queries[kSlices][kSize / 4];
  float sums[kSlices][kSize / 2] = {};

  // The `step`th 16 features of a stage's keys or values.
  __device__ static Operand features(uint32_t panels, int step) {
    return {panels + step / 4 * kPanelBytes, step % 4};
  }

  template <int kCount>
  __device__ void score(float (&scores)[kSlices][kCount], uint32_t stage, int first_key) const {
#pragma unroll
    for (int step = 0; step < kSize / 16; ++step) {
#pragma unroll
      for (int key = 0; key < 2 * kCount; key += 16) {
        uint32_t right[4];
        load_matrices(right, right_rows(features(stage, step), first_key + key));
#pragma unroll
        for (int slice = 0; slice < kSlices; ++slice) {
          const uint32_t* own = &queries[slice][4 * step];
          const uint32_t left[4] = {own[0], own[1], own[2], own[3]};
          warp_mma(&scores[slice][key / 2], left, right[0], right[1]);
          warp_mma(&scores[slice][key / 2 + 4], left, right[2], right[3]);
        }
      }
    }
  }

  template <int kCount>
  __device__ void add_values(const float (&weights)[kSlices][kCount], uint32_t stage,
                             int first_key) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int key = 0; key < 2 * kCount; key += 16) {
      uint32_t left[kSlices][4];
#pragma unroll
      for (int i = 0; i < 4 * kSlices; ++i) {
        const float* pair = &weights[i / 4][key / 2 + i % 4 * 2];
        left[i / 4][i % 4] = pack_bf16(pair[0], pair[1]);
      }
#pragma unroll
      for (int step = 0; step < kSize / 16; ++step) {
        uint32_t right[4];
        load_matrices_transposed(right, row_address(features(stage + kPanels * kPanelBytes, step),
                                                    lane % 16, lane / 16) +
                                            (first_key + key) * kPanelRowBytes);
#pragma unroll
        for (int slice = 0; slice < kSlices; ++slice) {
          warp_mma(&sums[slice][8 * step], left[slice], right[0], right[1]);
          warp_mma(&sums[slice][8 * step + 4], left[slice], right[2], right[3]);
        }
      }
    }
  }
};

// Normed heads bound the logits, so softmax needs no maximum: a weight is just exp2(score).
struct BoundedTile : Products<kPanelColumns, 2> {
  static constexpr bool kMayEndEarly = false;
  float totals[2][2] = {};  // of this thread's weights

  __device__ void load(const RingPlan& job, const BlockQueries& block, int row) {
    load_queries(queries[0], job, block, row, job.layer.logit_scale);
    load_queries(queries[1], job, block, row + 16, job.layer.logit_scale);
  }

  // All scores come first, so that the exponentials of some overlap the products of others.
  template <int kKeys>
  __device__ void add(uint32_t stage, int first_key, int /*keys*/) {
    float scores[kKeys / 16][2][8] = {};
#pragma unroll
    for (int run = 0; run < kKeys / 16; ++run) score(scores[run], stage, first_key + 16 * run);
#pragma unroll
    for (int run = 0; run < kKeys / 16; ++run) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        float& weight = scores[run][i / 8][i % 8];
        weight = fast_exp2(weight);
        totals[i / 8][row_of_score(i)] += weight;
      }
      add_values(scores[run], stage, first_key + 16 * run);
    }
  }

  __device__ void store(const Results<kHeadSize>& results, int row) const {
#pragma unroll
    for (int slice = 0; slice < 2; ++slice) {
      results.store(row + 16 * slice, sums[slice], {0, 0},
                    {sum_across<4>(totals[slice][0]), sum_across<4>(totals[slice][1])});
    }
  }
};

struct LongTile : Products<kLongHead, 1> {
  static constexpr bool kMayEndEarly = true;
  OnlineSoftmax softmax;
  float scale;

  __device__ void load(const RingPlan& job, const BlockQueries& block, int row) {
    load_queries(queries[0], job, block, row, 1);
    scale = job.layer.logit_scale;
  }

  template <int kKeys>
  __device__ void add(uint32_t stage, int first_key, int keys) {
    float scores[1][kKeys / 2] = {};
    score(scores, stage, first_key);
    softmax.weigh(scores[0], keys, scale);
    softmax.rescale(sums[0]);
    add_values(scores, stage, first_key);
  }

  __device__ void store(const Results<kHeadSize>& results, int row) const {
    results.store(row, sums[0], softmax.shifts, {softmax.total(0), softmax.total(1)});
  }
};

}  // namespace

void launch_wide_attention(Stream& stream, const AttentionJob& job) {
  launch_ring_walk<BoundedTile>(stream, job);
}

void launch_long_attention(Stream& stream, const LongAttention& job) {
  launch_ring_walk<LongTile>(stream, job);
}

}  // namespace worldgen::gpu
