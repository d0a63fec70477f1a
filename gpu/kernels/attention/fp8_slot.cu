// Rounds a frame's keys and values to e4m3, and lays them out as LayerView says. Values are
// transposed, which no projection's epilogue could do in whole pieces of 16 bytes.

#include "gpu/kernels/attention/heads.cuh"
#include "gpu/kernels/attention/launches.h"
#include "gpu/kernels/common/tile_engine.cuh"

namespace worldgen::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kRunTokens = 16;

// Of a run of the ring's tokens, a thread takes 2 features of all values and 16 of two keys. A slot
// may begin and end within a run. blockIdx is (part of those, sequence).
template <int kHeadSize>
__global__ void __launch_bounds__(kThreads)
    store_fp8_slot(const __grid_constant__ StoreFp8Slot job) {
  release_next_kernel();
  LayerView from = job.from, to = job.to;
  from.head_size = to.head_size = kHeadSize;  // for the compiler
  const Sequence& sequence = job.batch.sequences[blockIdx.y];
  const int item = blockIdx.x * kThreads + threadIdx.x, pair = item % (to.width() / 2);
  const int slot_start = sequence.rings[to.ring].write_slot * to.tokens;
  const int run = (slot_start / kRunTokens + item / (to.width() / 2)) * kRunTokens;
  const int head = 2 * pair / to.head_size, feature = 2 * pair % to.head_size;
  const int key_feature = feature / 16 * 16;
  const Bf16* staged = job.staged.at(blockIdx.y, 0);
  const auto in_slot = [&](int token) {
    return unsigned(token - slot_start) < unsigned(to.tokens);
  };
  const auto source = [&](int token, int first) -> uint32_t {
    return from.index(head, in_slot(token) ? token - slot_start : 0, first);
  };
  uint32_t key_places[4], value_places[kRunTokens];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    key_places[i] = from.keys + source(run + i / 2 * 8 + pair % 8, key_feature + i % 2 * 8);
#pragma unroll
  for (int i = 0; i < kRunTokens; ++i) value_places[i] = from.values + source(run + i, feature);
  Bf16* const state = sequence.state;
  pin(key_places);
  pin(value_places);
  await_inputs();

  Octet keys[2][2];
  float values[2][kRunTokens];
#pragma unroll
  for (int i = 0; i < 4; ++i) keys[i / 2][i % 2] = Octet::load(staged + key_places[i]);
#pragma unroll
  for (int i = 0; i < kRunTokens; ++i) {
    // Attention gives stale values a weight of zero, which would not cancel a NaN.
    const float2 two = load_pair(staged + value_places[i]);
    values[0][LayerView::fp8_place(i)] = fmaxf(two.x, -kLargestFp8);
    values[1][LayerView::fp8_place(i)] = fmaxf(two.y, -kLargestFp8);
  }
  pin(values[0]);
  if (state == nullptr) return;

  const auto sixteen = [](const float* low, const float* high) {
    return uint4{pack_fp8(low), pack_fp8(low + 4), pack_fp8(high), pack_fp8(high + 4)};
  };
  auto* key_ring = reinterpret_cast<uint8_t*>(state + to.keys);
  auto* value_ring = reinterpret_cast<uint8_t*>(state + to.values);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int token = run + 8 * half + pair % 8;
    if (!in_slot(token)) continue;
    *reinterpret_cast<uint4*>(key_ring + to.fp8_key(head, token, key_feature)) =
        sixteen(keys[half][0].v, keys[half][1].v);
#pragma unroll
    for (int i = 0; i < 2 && token < to.sink_tokens; ++i) {
      keys[half][i].store(state + to.sink_keys +
                          to.index(head, token, key_feature + 8 * i, to.sink_tokens));
    }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    uint8_t* line = value_ring + to.fp8_value(head, run, feature + half);
    if (in_slot(run) && in_slot(run + kRunTokens - 1)) {
      *reinterpret_cast<uint4*>(line) = sixteen(values[half], values[half] + 8);
      continue;
    }
#pragma unroll
    for (int i = 0; i < kRunTokens; ++i) {
      const int place = LayerView::fp8_place(i);
      if (in_slot(run + i)) line[place] = pack_fp8(values[half][place], 0);
    }
  }
}

}  // namespace

void launch_store_fp8_slot(Stream& stream, const StoreFp8Slot& job) {
  const int tokens = job.to.tokens;
  const int runs = divide_up(tokens, kRunTokens) + (tokens % kRunTokens == 0 ? 0 : 1);
  const int size = job.to.head_size;
  stream.launch(
      size == 32   ? store_fp8_slot<32>
      : size == 64 ? store_fp8_slot<64>
                   : store_fp8_slot<kLongHead>,
      {dim3(divide_up(runs * job.to.width() / 2, kThreads), job.batch.sequence_count), kThreads},
      job);
}

}  // namespace worldgen::gpu
