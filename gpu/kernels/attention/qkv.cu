// The projection to queries, keys and values. With heads of 16, 32 or 64 it is one kernel: a head
// ends up in the registers of a few neighbouring threads, which norm it, rotate it and write it
// straight to the ring. Any other layer goes through fp32 scratch and a second kernel.

#include "gpu/kernels/attention/heads.cuh"
#include "gpu/kernels/attention/launches.h"
#include "gpu/kernels/gemm/token_inputs.cuh"

namespace worldgen::gpu {
namespace {

// Where one token's heads go.
struct TokenTarget {
  int index;
  int permutation;
  Bf16* cache;  // at this token in the first head's ring; null if there is none
  const float* sin;
  const float* cos;
};

__device__ TokenTarget token_target(const QkvOutput& output, int index) {
  const LayerView& layer = output.layer;
  const int sequence = index / output.batch.tokens, token = index % output.batch.tokens;
  const int ring_token = output.write_slot(sequence, layer.ring) * output.batch.tokens + token;
  const RopeRow rope = rope_row(layer, output.batch, sequence, token);
  Bf16* cache = output.cache_of(sequence);
  return {index, layer.permutation(ring_token),
          cache == nullptr ? nullptr : cache + layer.at(0, ring_token), rope.sin, rope.cos};
}

template <int kHeadSize>
struct StoreHeads : QkvOutput {
  using Heads = Head<kHeadSize>;
  using Part = typename Heads::Part;
  static constexpr int kGroups = Heads::kOctets;
  static constexpr Loads kLoads = kHeadSize < 64 ? Loads::kAhead : Loads::kConstants;
  struct Row {
    TokenTarget target;
    Part sin, cos;  // a thread has the same features of every head
  };
  struct Operands {
    Part weight, bias;
  };

  __device__ Row row(int index) const {
    const TokenTarget target = token_target(*this, index);
    return {target, Part::load(target.sin + Heads::first_feature()),
            Part::load(target.cos + Heads::first_feature())};
  }

  // Values need neither norm nor RoPE. This is alike for a whole warp.
  __device__ bool only_values(int feature) const {
    return feature / kFeatureGroup * kFeatureGroup >= 2 * layer.width();
  }
  __device__ const HeadNormView& norm_of(int feature) const {
    return feature < layer.width() ? layer.query_norm : layer.key_norm;
  }

  __device__ Operands load(const Row (&/*rows*/)[2], int feature) const {
    return {Part::load(norm_of(feature).weight + Heads::first_feature()),
            Part::load(norm_of(feature).bias + Heads::first_feature())};
  }

  __device__ void store(const Row& row, bool present, int feature, const Octet (&values)[kGroups],
                        const Operands& operands, int /*half*/) const {
    const int width = layer.width();
    const int part = (feature >= width) + (feature >= 2 * width) + (feature >= 3 * width);
    Bf16* ring = row.target.cache + layer.at((feature - part * width) / kHeadSize, 0);
    const int first = Heads::first_feature() ^ row.target.permutation;
    const bool cached = present && row.target.cache != nullptr;
    Part x;
#pragma unroll
    for (int i = 0; i < kGroups; ++i) x.octets[i] = values[i];
    if (cached && part == 2) x.store(ring + layer.values, first);
    if (only_values(feature)) return;

    if (layer.norm_first) Heads::norm(x, norm_of(feature), operands.weight, operands.bias);
    if (layer.moves_keys() && part == 1) {
      Heads::round(x);
      if (cached) x.store(ring + layer.stored_keys, first);
    }
    Heads::rotate(x, row.sin, row.cos);
    if (!layer.norm_first) Heads::norm(x, norm_of(feature), operands.weight, operands.bias);
    if (cached && part == 1) x.store(ring + layer.keys, first);
    if (present && part == 0) x.store_query(queries, row.target.index, feature);
  }
};

constexpr int kAnyHeadThreads = 64;

__device__ void store_any_values(const FinishHeads& job, int sequence, int token, int head,
                                 const float* source) {
  const LayerView& layer = job.heads.layer;
  Bf16* cache = job.heads.cache_of(sequence);
  const int own = job.heads.write_slot(sequence, layer.ring) * layer.tokens + token;
  const int first = job.heads.write_slot(sequence, job.first_ring) * layer.tokens + token;
  for (int i = 0; i < layer.head_size; ++i) {
    const float mixed =
        job.value_mix == 0
            ? source[i]
            : from_bf16(
                  cache[job.first_values + layer.index(head, first, i, job.first_ring_tokens)]);
    cache[layer.values + layer.index(head, own, i)] =
        to_bf16(fmaf(job.value_mix, mixed - source[i], source[i]));
  }
}

// A thread for each token, head and part (blockIdx.y: query, key or value).
__global__ void finish_heads(const __grid_constant__ FinishHeads job) {
  release_next_kernel();
  await_inputs();
  const QkvOutput& output = job.heads;
  const LayerView& layer = output.layer;
  const int item = blockIdx.x * kAnyHeadThreads + threadIdx.x;
  const int part = blockIdx.y;
  const int heads = part == 0 ? layer.query_heads() : layer.heads;
  if (item >= output.batch.rows() * heads || !(part == 0 ? job.has_queries : job.has_keys)) return;
  const int row = item / heads, token = row % output.batch.tokens;
  const int head = item % heads, column = head * layer.head_size;
  const int sequence = row / output.batch.tokens;
  Bf16* cache = output.cache_of(sequence);
  if (part > 0 && cache == nullptr) return;
  const float* source = job.projected.at(
      row, (part > 0 && job.has_queries) * layer.query_width() + (part > 1) * layer.width());
  if (part == 2) return store_any_values(job, sequence, token, head, source + column);

  const int ring_token = output.write_slot(sequence, layer.ring) * layer.tokens + token;
  const HeadNormView& norm = part == 0 ? layer.query_norm : layer.key_norm;
  const int start = layer.norm_across_heads ? 0 : column;  // of what the norm spans
  const auto projected = [&](int i) { return float2{source[start + i], source[start + i + 1]}; };
  const Moments moments =
      head_moments(layer.head_size * (layer.norm_across_heads ? heads : 1), norm, projected);
  const auto unpositioned = [&](int i) {
    const int at = column - start + i;
    const float2 x =
        layer.norm_first ? normed_pair(projected(at), at, moments, norm) : projected(at);
    if (part == 0 || !layer.moves_keys()) return x;
    store_pair(cache + layer.stored_keys + layer.index(head, ring_token, i), x);
    return unpack_pair(pack_bf16(x.x, x.y));
  };
  const auto store = [&](int i, float2 pair) {
    if (part == 0)
      return store_pair(output.queries.at(row, column + i), {pair.x * kLog2E, pair.y * kLog2E});
    store_pair(cache + layer.keys + layer.index(head, ring_token, i), pair);
    if (ring_token >= layer.sink_tokens) return;
    store_pair(cache + layer.sink_keys + layer.index(head, ring_token, i, layer.sink_tokens), pair);
  };
  if (!layer.moves_keys() && layer.rope_offset == LayerView::kNoTable) {
    for (int i = 0; i < layer.head_size; i += 2) store(i, unpositioned(i));
    return;
  }
  const RopeRow rope = rope_row(layer, output.batch, sequence, token);
  position_any_head(layer, norm, rope.sin, rope.cos, unpositioned, store);
}

template <int kHeadSize>
void launch_fused(Stream& stream, const Weights& weights, const NormedInput& input,
                  const QkvOutput& output) {
  const auto launch = [&](auto... tiles) {
    launch_gemm<decltype(tiles)...>(stream, weights, input.batch.rows(), ScaledResidual{input, {}},
                                    StoreHeads<kHeadSize>{output});
  };
  if constexpr (kHeadSize == 64) {
    launch(Tile<64, 1>{}, Tile<64, 2>{},
           Int4Tile<64, 1>{});  // wider ones would run out of registers
  } else {
    launch(Tile<32, 1>{}, Tile<64, 1>{}, Tile<64, 2>{}, Tile<96, 2>{}, Int4Tile<32, 1>{},
           Int4Tile<96, 2>{});
  }
}

}  // namespace

void launch_qkv(Stream& stream, const Weights& weights, const NormedInput& input,
                const QkvOutput& output) {
  switch (output.layer.head_size) {
    case 16:
      return launch_fused<16>(stream, weights, input, output);
    case 32:
      return launch_fused<32>(stream, weights, input, output);
    default:
      return launch_fused<64>(stream, weights, input, output);
  }
}

void launch_finish_heads(Stream& stream, const FinishHeads& arguments) {
  const QkvOutput& output = arguments.heads;
  const unsigned blocks =
      divide_up(output.batch.rows() * output.layer.query_heads(), kAnyHeadThreads);
  stream.launch(finish_heads, {dim3(blocks, 3), kAnyHeadThreads}, arguments);
}

}  // namespace worldgen::gpu
