// Where keys cannot be rotated once, this redoes the positioned copy of every past key at the start
// of a frame. A thread keeps one token's row of the tables in registers and walks over the heads,
// so the traffic is one read and one write of the keys.

#include "gpu/kernels/attention/heads.cuh"
#include "gpu/kernels/attention/launches.h"

namespace worldgen::gpu {
namespace {

constexpr int kThreads = 128;

// kHeadSize is 0 for the general path.
template <int kHeadSize>
constexpr int kThreadsPerToken = Head<kHeadSize>::kThreads;
template <>
constexpr int kThreadsPerToken<0> = 1;

// blockIdx is (run of tokens, layer, sequence).
template <int kHeadSize>
__global__ void __launch_bounds__(kThreads) move_keys(const __grid_constant__ MoveKeys move) {
  await_inputs();
  const LayerView layer = move.layers[blockIdx.y];
  const Sequence& sequence = move.batch.sequences[blockIdx.z];
  if (sequence.state == nullptr || sequence.continues_clip) return;
  const RingView ring = sequence.rings[layer.ring];
  const int tokens = move.batch.tokens;
  const int ring_token = (blockIdx.x * kThreads + threadIdx.x) / kThreadsPerToken<kHeadSize>;
  const int slot = ring_token / tokens;
  const bool past = slot < ring.visible_slots && slot != ring.write_slot;
  if (!__any_sync(kWholeWarp, past)) return;
  const int place = past ? ring.place(slot) : 0;
  const int first = threadIdx.x % kThreadsPerToken<kHeadSize> * 8;
  const int table = (place * tokens + ring_token % tokens) * layer.head_size + first;
  const Bf16* from = sequence.state + layer.stored_keys;
  Bf16* to = sequence.state + layer.keys;

  if constexpr (kHeadSize == 0) {
    for (int head = 0; past && head < layer.heads; ++head) {
      position_any_head(
          layer, layer.key_norm, layer.sin + table, layer.cos + table,
          [&](int i) { return load_pair(from + layer.index(head, ring_token, i)); },
          [&](int i, float2 pair) { store_pair(to + layer.index(head, ring_token, i), pair); });
    }
  } else {
    using Part = typename Head<kHeadSize>::Part;
    const Part sin = Part::load(layer.sin + table);
    const Part cos = Part::load(layer.cos + table);
    const Part weight = Part::load(layer.key_norm.weight + first);
    const Part bias = Part::load(layer.key_norm.bias + first);
    const int permuted = first ^ layer.permutation(ring_token);
    const auto load = [&](int head) {
      return past && head < layer.heads ? Part::load(from + layer.at(head, ring_token), permuted)
                                        : Part{};
    };
    Part next = load(0);
    for (int head = 0; head < layer.heads; ++head) {
      Part key = next;
      next = load(head + 1);
      Head<kHeadSize>::rotate(key, sin, cos);
      if (!layer.norm_first) Head<kHeadSize>::norm(key, layer.key_norm, weight, bias);
      if (past) key.store(to + layer.at(head, ring_token), permuted);
    }
  }
}

constexpr int kSinkTokensAThread = 32;

// Always from the keys as they were made, so that roundings do not pile up. A thread takes one pair
// of features of a run of tokens. blockIdx is (part of those, layer, sequence).
__global__ void __launch_bounds__(kThreads) move_sinks(const __grid_constant__ MoveSinks move) {
  await_inputs();
  const LayerView layer = move.layers[blockIdx.y];
  const Sequence& sequence = move.batch.sequences[blockIdx.z];
  if (sequence.state == nullptr || sequence.continues_clip || sequence.sink_shift == 0) return;
  const int item = 2 * (blockIdx.x * kThreads + threadIdx.x);
  const int head = item % layer.width() / layer.head_size, feature = item % layer.head_size;
  const float2 turn =
      sine_and_cosine(static_cast<double>(sequence.sink_shift) * move.frame_angles[feature / 2]);
  const float sin[2] = {turn.x, turn.x}, cos[2] = {turn.y, turn.y};
  const int first = item / layer.width() * kSinkTokensAThread;
  for (int token = first; token < min(first + kSinkTokensAThread, layer.sink_tokens); ++token) {
    float2 pair = load_pair(sequence.state + layer.sink_keys +
                            layer.index(head, token, feature, layer.sink_tokens));
    rotate_pair(pair.x, pair.y, sin, cos);
    Bf16* keys = sequence.state + layer.keys;
    if (layer.fp8) {
      keys[layer.fp8_key(head, token, feature) / 2] = pack_fp8(pair.x, pair.y);
    } else {
      store_pair(keys + layer.index(head, token, feature), pair);
    }
  }
}

template <int kHeadSize>
void launch(Stream& stream, const MoveKeys& arguments, int ring_tokens) {
  const dim3 grid(divide_up(ring_tokens * kThreadsPerToken<kHeadSize>, kThreads),
                  arguments.layer_count, arguments.batch.sequence_count);
  stream.launch(move_keys<kHeadSize>, {grid, kThreads}, arguments);
}

}  // namespace

void launch_move_sinks(Stream& stream, const MoveSinks& arguments, const LayerView& any_layer) {
  const int items = divide_up(any_layer.sink_tokens, kSinkTokensAThread) * any_layer.width() / 2;
  const dim3 grid(divide_up(items, kThreads), arguments.layer_count,
                  arguments.batch.sequence_count);
  stream.launch(move_sinks, {grid, kThreads}, arguments);
}

void launch_move_keys(Stream& stream, const MoveKeys& arguments, int fast_head_size,
                      int most_ring_tokens) {
  switch (fast_head_size) {
    case 16:
      return launch<16>(stream, arguments, most_ring_tokens);
    case 32:
      return launch<32>(stream, arguments, most_ring_tokens);
    case 64:
      return launch<64>(stream, arguments, most_ring_tokens);
    default:
      return launch<0>(stream, arguments, most_ring_tokens);
  }
}

}  // namespace worldgen::gpu
