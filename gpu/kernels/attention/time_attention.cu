// Attention in which a query sees one key in each of a few frames. That is too little for tensor
// cores, so eight neighbouring threads take a head of a query, an octet each.

#include "gpu/kernels/attention/launches.h"
#include "gpu/kernels/common/primitives.cuh"

namespace worldgen::gpu {
namespace {

constexpr int kThreads = 256, kHeadThreads = kPanelColumns / 8;
constexpr int kSlotsAtOnce = 3;  // whose loads are in flight together

// blockIdx is (run of queries, head, sequence).
__global__ void __launch_bounds__(kThreads)
    attend_over_time(const __grid_constant__ AttentionJob job) {
  release_next_kernel();
  const LayerView& layer = job.layer;
  const Sequence& sequence = job.batch.sequences[blockIdx.z];
  const int own = (blockIdx.x * kThreads + threadIdx.x) / kHeadThreads;
  const int token = min(own, job.batch.tokens - 1), row = blockIdx.z * job.batch.tokens + token;
  const int column = blockIdx.y * kPanelColumns + threadIdx.x % kHeadThreads * 8;
  const int slots = sequence.rings[layer.ring].visible_slots;
  const Panels keys{sequence.state + layer.keys, layer.ring_tokens};
  const Panels values{sequence.state + layer.values, layer.ring_tokens};
  await_inputs();
  if (sequence.state == nullptr) return;

  const Octet query = Octet::load(job.queries.at(row, column));
  Octet sums{};
  float highest = -INFINITY, total = 0;
  for (int first = 0; first < slots; first += kSlotsAtOnce) {
    uint4 key_bits[kSlotsAtOnce], value_bits[kSlotsAtOnce];
#pragma unroll
    for (int i = 0; i < kSlotsAtOnce; ++i) {
      const int index = min(first + i, slots - 1) * layer.tokens + min(token, layer.tokens - 1);
      key_bits[i] = *reinterpret_cast<const uint4*>(keys.at(index, column));
      value_bits[i] = *reinterpret_cast<const uint4*>(values.at(index, column));
    }
#pragma unroll
    for (int i = 0; i < kSlotsAtOnce && first + i < slots; ++i) {
      const Octet key = Octet::unpack(key_bits[i]), value = Octet::unpack(value_bits[i]);
      float product = 0;
#pragma unroll
      for (int j = 0; j < 8; ++j) product = fmaf(query[j], key[j], product);
      const float logit = sum_across<kHeadThreads>(product) * layer.logit_scale;
      const float shift = fmaxf(highest, logit);
      const float kept = fast_exp2(highest - shift), weight = fast_exp2(logit - shift);
#pragma unroll
      for (int j = 0; j < 8; ++j) sums[j] = fmaf(weight, value[j], kept * sums[j]);
      total = fmaf(kept, total, weight);
      highest = shift;
    }
  }
  if (own != token) return;
  sums = sums * __fdividef(1, total);
  job.fp8_output ? sums.store_fp8(job.output, row, column) : sums.store(job.output.at(row, column));
}

}  // namespace

void launch_time_attention(Stream& stream, const AttentionJob& job) {
  stream.launch(attend_over_time,
                {dim3(divide_up(job.batch.tokens * kHeadThreads, kThreads), job.layer.heads,
                      job.batch.sequence_count),
                 kThreads},
                job);
}

}  // namespace worldgen::gpu
