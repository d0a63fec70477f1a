// Finishes queries, keys and values whose norm spans all heads, which no GEMM's tile could do. A
// warp takes one of the three for one token.

#include "gpu/kernels/attention/heads.cuh"
#include "gpu/kernels/attention/launches.h"
#include "gpu/kernels/common/warp_row.cuh"

namespace worldgen::gpu {
namespace {

enum Part { kQueries, kKeys, kValues };

// One token's part, as the GEMM left it. What a warp cannot hold of it is read twice.
struct Projected {
  const Bf16* sums;
  const float* bias;  // may be null
  int width;

  __device__ WarpRow load(int first) const {
    return WarpRow(min(width - first, WarpRow::kMostFeatures), [&](int column) {
      Octet values = Octet::load(sums + first + column);
      const Octet own = bias == nullptr ? Octet{} : Octet::load_constant(bias + first + column);
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] += own[i];
      return values;
    });
  }
};

// blockIdx is (run of rows, part).
__global__ void __launch_bounds__(32 * kWarpRows, 5)
    finish_long_heads(const __grid_constant__ FinishLongHeads job) {
  release_next_kernel();
  const LayerView& layer = job.layer;
  const int width = layer.width(), part = blockIdx.y + (job.has_queries ? kQueries : kKeys);
  const int row = min(blockIdx.x * kWarpRows + threadIdx.x / 32, job.batch.rows() - 1);
  const int sequence = row / job.batch.tokens, token = row % job.batch.tokens;
  const int ring_token = job.write_slot(sequence, layer.ring) * layer.tokens + token;
  Bf16* state = job.cache_of(sequence);
  const Projected projected{
      job.projected.sums.at(row, blockIdx.y * width),
      job.projected.bias == nullptr ? nullptr : job.projected.bias + blockIdx.y * width, width};
  const HeadNormView& norm = part == kQueries ? layer.query_norm : layer.key_norm;
  const bool rotates = part != kValues && layer.rope_offset != LayerView::kNoTable;
  Octet sin{}, cos{};  // a lane has the same features of every head
  if (rotates) {
    const RopeRow rope = absolute_rope_row(layer, job.batch, sequence, token);
    sin = Octet::load_constant(rope.sin + WarpRow::column(0) % kLongHead);
    cos = Octet::load_constant(rope.cos + WarpRow::column(0) % kLongHead);
  }
  await_inputs();
  if (part != kQueries && state == nullptr) return;

  float squares = 0;
#pragma unroll 1
  for (int first = WarpRow::kMostFeatures; part != kValues && first < width;
       first += WarpRow::kMostFeatures)
    squares += projected.load(first).squares();
  const Panels target =
      part == kQueries
          ? job.queries
          : Panels{state + (part == kKeys ? layer.keys : layer.values), layer.ring_tokens};
#pragma unroll 1
  for (int first = 0; first < width; first += WarpRow::kMostFeatures) {
    WarpRow held = projected.load(first);
    if (first == 0) squares += held.squares();
    const Moments moments(0, squares, norm.inverse_size, norm.epsilon, false);
    held.for_each([&](int column, Octet& values) {
      if (part != kValues)
        values = values.normed(moments, Octet::load_constant(norm.weight + first + column), {});
#pragma unroll
      for (int i = 0; i < 8 && rotates; i += 2)
        rotate_pair(values[i], values[i + 1], &sin.v[i], &cos.v[i]);
      (values * (part == kQueries ? kLog2E : 1))
          .store(target.at(part == kQueries ? row : ring_token, first + column));
      if (part == kKeys && ring_token < layer.sink_tokens)
        values.store(
            Panels{state + layer.sink_keys, layer.sink_tokens}.at(ring_token, first + column));
    });
  }
}

}  // namespace

void launch_finish_long_heads(Stream& stream, const FinishLongHeads& job) {
  const dim3 grid(divide_up(job.batch.rows(), kWarpRows), job.has_queries + 2 * job.has_keys);
  stream.launch(finish_long_heads, {grid, 32 * kWarpRows}, job);
}

}  // namespace worldgen::gpu
