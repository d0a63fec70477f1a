// Finishes queries, keys and values whose norm spans all heads, which no GEMM's tile could do. A
// block takes tokens in turn, and a thread the same octet of each of the three.

#include <algorithm>

#include "gpu/kernels/attention/heads.cuh"
#include "gpu/kernels/attention/launches.h"
#include "gpu/kernels/common/block_sums.cuh"

namespace worldgen::gpu {
namespace {

// A multiprocessor has the registers for this many threads to keep their weights and biases.
constexpr int kResidentThreads = 576;

// A thread's octet of the queries, the keys or the values.
struct Part {
  const Bf16* sums = nullptr;  // in the first row; null if there is no such part
  Octet bias{};
  uint4 next{};  // the next token's, fetched while this one is worked on

  __device__ Part(const PartialSums& projected, bool present, int column) {
    if (!present) return;
    sums = projected.sums.at(0, column);
    if (projected.bias != nullptr) bias = Octet::load_constant(projected.bias + column);
  }
  __device__ void fetch(size_t offset) {
    if (sums != nullptr) next = *reinterpret_cast<const uint4*>(sums + offset);
  }
  __device__ Octet take() const {
    Octet values = Octet::unpack(next);
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] += bias[i];
    return values;
  }
};

template <int kMostThreads>
__global__ void __launch_bounds__(kMostThreads)
    finish_long_heads(const __grid_constant__ FinishLongHeads job) {
  __shared__ float totals[2][2][kMaxRowWarps];  // for even and odd turns
  release_next_kernel();
  const LayerView& layer = job.layer;
  const int width = layer.width();
  const bool inside = 8 * threadIdx.x < width;
  const int column = inside ? 8 * threadIdx.x : 0;
  Part queries(job.projected, inside && job.has_queries, column);
  Part keys(job.projected, inside && job.has_keys, job.has_queries * width + column);
  Part values(job.projected, inside && job.has_keys, (job.has_queries + 1) * width + column);
  const auto fetch = [&](size_t row) {
    queries.fetch(row * job.projected.sums.stride);
    keys.fetch(row * job.projected.sums.stride);
    values.fetch(row * job.projected.sums.stride);
  };
  await_inputs();

  fetch(blockIdx.x);
#pragma unroll 1
  for (int row = blockIdx.x, turn = 0; row < job.batch.rows(); row += gridDim.x, turn ^= 1) {
    const int token = row % job.batch.tokens;
    const int sequence = row / job.batch.tokens;
    const int ring_token = job.write_slot(sequence, layer.ring) * layer.tokens + token;
    const size_t in_ring = Panels{nullptr, layer.ring_tokens}.index(ring_token, column);
    Bf16* state = inside && job.has_keys ? job.cache_of(sequence) : nullptr;
    const bool rotates = layer.rope_offset != LayerView::kNoTable;
    Octet sin{}, cos{};
    if (rotates) {
      const RopeRow rope = absolute_rope_row(layer, job.batch, sequence, token);
      sin = Octet::load_constant(rope.sin + column % kLongHead);
      cos = Octet::load_constant(rope.cos + column % kLongHead);
    }
    const auto positioned = [&](const Octet& head, const HeadNormView& norm, float* sums) {
      const Moments moments(0, block_squares(head, sums), norm.inverse_size, norm.epsilon, false);
      Octet result = head.normed(moments, Octet::load_constant(norm.weight + column), {});
#pragma unroll
      for (int i = 0; i < 8 && rotates; i += 2)
        rotate_pair(result[i], result[i + 1], &sin.v[i], &cos.v[i]);
      return result;
    };

    const Octet query = queries.take(), key = keys.take();
    if (state != nullptr) values.take().store(state + layer.values + in_ring);
    if (row + gridDim.x < job.batch.rows()) fetch(row + gridDim.x);
    if (job.has_queries) {
      const Octet result = positioned(query, layer.query_norm, totals[turn][0]);
      if (inside) (result * kLog2E).store(job.queries.at(row, column));
    }
    if (!job.has_keys) continue;
    const Octet result = positioned(key, layer.key_norm, totals[turn][1]);
    if (state == nullptr) continue;
    result.store(state + layer.keys + in_ring);
    if (ring_token < layer.sink_tokens)
      result.store(Panels{state + layer.sink_keys, layer.sink_tokens}.at(ring_token, column));
  }
}

}  // namespace

void launch_finish_long_heads(Stream& stream, const FinishLongHeads& job) {
  const int threads = round_up(job.layer.width() / 8, 32);
  const int resident = stream.limits().multiprocessors * std::max(1, kResidentThreads / threads);
  stream.launch(threads <= kResidentThreads ? finish_long_heads<kResidentThreads>
                                            : finish_long_heads<32 * kMaxRowWarps>,
                {dim3(std::min(job.batch.rows(), resident)), threads}, job);
}

}  // namespace worldgen::gpu
