// An encoder's attention, on per-warp tensor cores, for heads that are any number of panels.
//
// A block keeps its queries in shared memory, 16 for each warp, and makes up to two panels of the
// output. For every 64 keys it streams all their panels, and then its own panels of their values.

#include "gpu/kernels/attention/launches.h"
#include "gpu/kernels/attention/softmax.cuh"
#include "gpu/kernels/common/view.cuh"

namespace worldgen::gpu {
namespace {

constexpr int kKeys = 64;
constexpr int kStages = 4;
constexpr int kStageBytes = kKeys * kPanelRowBytes;
constexpr int kOutputPanels = 2;

// Rows of one head.
struct HeadRows {
  Panels matrix;
  int first_row, count, first_column;
};

// What one block attends with, and where its results go.
struct HeadView {
  HeadRows queries, keys, values, output;
  int head_size;
  float scale;        // of scores, to powers of two
  const float* bias;  // query i adds [j − i] to its logit for key j; may be null
};

__device__ uint32_t piece_at(uint32_t tile, int row, int piece) {
  return tile + row * kPanelRowBytes + (piece ^ row % 8) * 16;
}

// Rows past the end are zeros.
__device__ void copy_rows(uint32_t tile, const HeadRows& from, int first, int rows, int panel) {
  for (int i = threadIdx.x; i < 8 * rows; i += blockDim.x) {
    const bool present = first + i / 8 < from.count;
    copy_16(piece_at(tile, i / 8, i % 8),
            from.matrix.at(from.first_row + (present ? first + i / 8 : 0),
                           from.first_column + panel * kPanelColumns + i % 8 * 8),
            present);
  }
}

// The panels of keys and values, in the order of their use.
struct PanelStream {
  const HeadView& head;
  uint32_t stages;
  int key_panels, first_value_panel, value_panels;
  int fetched = 0, used = 0, next_key = 0, next_panel = 0;

  __device__ void fetch() {
    const uint32_t tile = stages + fetched++ % kStages * kStageBytes;
    if (next_key < head.keys.count && next_panel < key_panels) {
      copy_rows(tile, head.keys, next_key, kKeys, next_panel);
    } else if (next_key < head.keys.count) {
      copy_rows(tile, head.values, next_key, kKeys, first_value_panel + next_panel - key_panels);
    }
    close_copy_group();
    if (++next_panel < key_panels + value_panels) return;
    next_panel = 0;
    next_key += kKeys;
  }

  __device__ uint32_t next() {
    await_copy_groups<kStages - 2>();
    __syncthreads();
    fetch();
    return stages + used++ % kStages * kStageBytes;
  }
};

__device__ void add_scores(float (&scores)[kKeys / 2], uint32_t queries, uint32_t keys) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    uint32_t left[4];
    load_matrices(left, piece_at(queries, threadIdx.x / 32 * 16 + lane % 16, 2 * step + lane / 16));
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      uint32_t right[4];
      load_matrices(right, piece_at(keys, key + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
      warp_mma(&scores[key / 2], left, right[0], right[1]);
      warp_mma(&scores[key / 2 + 4], left, right[2], right[3]);
    }
  }
}

__device__ void add_values(float* sums, const uint32_t (&weights)[kKeys / 16][4], uint32_t values) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int step = 0; step < kKeys / 16; ++step) {
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      uint32_t right[4];
      load_matrices_transposed(right,
                               piece_at(values, 16 * step + lane % 16, 2 * pair + lane / 16));
      warp_mma(&sums[8 * pair], weights[step], right[0], right[1]);
      warp_mma(&sums[8 * pair + 4], weights[step], right[2], right[3]);
    }
  }
}

__device__ void attend(const HeadView& head, int first_panel) {
  extern __shared__ __align__(1024) unsigned char shared[];
  const int rows = blockDim.x / 2, panels = divide_up(head.head_size, kPanelColumns);
  const uint32_t queries = shared_address(shared) + kStages * kStageBytes;
  const int own_row = blockIdx.x * rows + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  for (int panel = 0; panel < panels; ++panel) {
    copy_rows(queries + panel * rows * kPanelRowBytes, head.queries, blockIdx.x * rows, rows,
              panel);
  }
  PanelStream stream{head, shared_address(shared), panels, first_panel,
                     min(kOutputPanels, panels - first_panel)};
  for (int stage = 0; stage + 1 < kStages; ++stage) stream.fetch();

  OnlineSoftmax softmax;
  float sums[kOutputPanels * kPanelColumns / 2] = {};
  for (int key = 0; key < head.keys.count; key += kKeys) {
    float scores[kKeys / 2] = {};
    for (int panel = 0; panel < panels; ++panel)
      add_scores(scores, queries + panel * rows * kPanelRowBytes, stream.next());
    if (head.bias != nullptr) {
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) {
        const int distance = min(key + key_of_score(i), head.keys.count - 1) -
                             min(own_row + 8 * row_of_score(i), head.queries.count - 1);
        scores[i] = fmaf(head.bias[distance], kLog2E / head.scale, scores[i]);
      }
    }
    softmax.weigh(scores, head.keys.count - key, head.scale);
    softmax.rescale(sums);
    uint32_t weights[kKeys / 16][4];
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i)
      weights[i / 4][i % 4] = pack_bf16(scores[2 * i], scores[2 * i + 1]);
#pragma unroll
    for (int panel = 0; panel < kOutputPanels; ++panel) {
      if (panel < stream.value_panels)
        add_values(&sums[panel * kPanelColumns / 2], weights, stream.next());
    }
  }

  const float factors[2] = {__fdividef(1, softmax.total(0)), __fdividef(1, softmax.total(1))};
  const HeadRows& output = head.output;
#pragma unroll
  for (int i = 0; i < kOutputPanels * kPanelColumns / 2; i += 2) {
    const int row = own_row + 8 * row_of_score(i),
              feature = first_panel * kPanelColumns + key_of_score(i);
    if (row >= output.count || feature >= head.head_size) continue;
    *reinterpret_cast<uint32_t*>(
        output.matrix.at(output.first_row + row, output.first_column + feature)) =
        pack_bf16(sums[i] * factors[row_of_score(i)], sums[i + 1] * factors[row_of_score(i)]);
  }
}

constexpr int kSelfThreads = 128;

// A block for each row. The padding is zero from the start.
__global__ void __launch_bounds__(kSelfThreads)
    pad_heads(const __grid_constant__ SelfAttention job) {
  release_next_kernel();
  await_inputs();
  const int padded = round_up(job.head_size, kPanelColumns);
  for (int i = threadIdx.x; i < job.input.channels; i += kSelfThreads) {
    *job.padded.at(blockIdx.x, i / job.head_size * padded + i % job.head_size) =
        to_bf16(load(job.input, blockIdx.x, i));
  }
}

// blockIdx is (run of queries, part of the output and head, sequence).
__global__ void __launch_bounds__(kSelfThreads)
    attend_self(const __grid_constant__ SelfAttention job) {
  release_next_kernel();
  await_inputs();
  const int rows = job.batch.tokens, first_row = blockIdx.z * rows, head = blockIdx.y % job.heads;
  const auto part = [&](int index) {
    return HeadRows{job.padded, first_row, rows,
                    (index * job.heads + head) * round_up(job.head_size, kPanelColumns)};
  };
  const float* bias =
      job.distance_bias == nullptr ? nullptr : job.distance_bias + head * (2 * rows - 1) + rows - 1;
  attend({part(0),
          part(1),
          part(2),
          {job.output, first_row, rows, head * job.head_size},
          job.head_size,
          job.logit_scale * kLog2E,
          bias},
         blockIdx.y / job.heads * kOutputPanels);
}

}  // namespace

void launch_self_attention(Stream& stream, const SelfAttention& job) {
  const int panels = divide_up(job.head_size, kPanelColumns), rows = kSelfThreads / 2;
  const dim3 grid(divide_up(job.batch.tokens, rows), job.heads * divide_up(panels, kOutputPanels),
                  job.batch.sequence_count);
  stream.launch(pad_heads, {dim3(job.batch.rows()), kSelfThreads}, job);
  stream.launch(attend_self,
                {grid, kSelfThreads, kStages * kStageBytes + panels * rows * kPanelRowBytes}, job);
}

}  // namespace worldgen::gpu
