// The large projection to queries, keys and values, with grouped queries and the value residual.
// Like qkv.cu it norms and rotates a head in the registers of four threads. The norm has no
// weights and both features of a pair turn alike, which leaves registers for tiles of two heads.

#include <type_traits>

#include "gpu/kernels/attention/heads.cuh"
#include "gpu/kernels/attention/launches.h"
#include "gpu/kernels/gemm/token_inputs.cuh"

namespace worldgen::gpu {
namespace {

template <int kHeadSize>
struct StorePlainHeads : MixedQkvOutput {
  using Heads = Head<kHeadSize>;
  using Part = typename Heads::Part;
  static constexpr int kGroups = Heads::kOctets;
  static constexpr Loads kLoads = Loads::kLate;
  // Only what can be loaded without waiting for another load, which would hold up the GEMM.
  struct Row {
    int index, token;
    int slot, first_slot;  // in this layer's ring and in layer 0's
    Bf16* cache;
    float sin[4 * kGroups], cos[4 * kGroups];
  };
  struct Operands {
    uint4 mixed[2][kGroups];
  };

  __device__ int values_start() const { return heads.layer.query_width() + heads.layer.width(); }

  __device__ Row row(int index) const {
    const Batch& batch = heads.batch;
    const int sequence_index = index / batch.tokens, token = index % batch.tokens;
    Row result{index, token, heads.write_slot(sequence_index, heads.layer.ring),
               heads.write_slot(sequence_index, first_ring), heads.cache_of(sequence_index)};
    const RopeRow rope = absolute_rope_row(heads.layer, batch, sequence_index, token);
    const Part sin = Part::load(rope.sin + Heads::first_feature());
    const Part cos = Part::load(rope.cos + Heads::first_feature());
#pragma unroll
    for (int pair = 0; pair < 4 * kGroups; ++pair) {
      result.sin[pair] = sin.octets[pair / 4][pair % 4 * 2];
      result.cos[pair] = cos.octets[pair / 4][pair % 4 * 2];
    }
    return result;
  }

  __device__ Operands load(const Row (&rows)[2], int feature) const {
    Operands operands{};
    if (value_mix == 0 || feature < values_start()) return operands;
    const size_t head = (feature - values_start()) / kHeadSize;
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      const Row& row = rows[i % 2];
      if (row.cache == nullptr) continue;
      const int ring_token = row.first_slot * heads.batch.tokens + row.token;
      operands.mixed[i % 2][i / 2] = *reinterpret_cast<const uint4*>(
          row.cache + first_values + (head * first_ring_tokens + ring_token) * kHeadSize +
          (Heads::first_feature() ^ ring_permutation(kHeadSize, ring_token) ^
           i / 2 * kFeatureGroup));
    }
    return operands;
  }

  // A whole warp has features of one head here.
  __device__ void store(const Row& row, bool present, int feature, const Octet (&values)[kGroups],
                        const Operands& operands, int half) const {
    const LayerView& layer = heads.layer;
    const bool cached = present && row.cache != nullptr;
    const int ring_token = row.slot * heads.batch.tokens + row.token;
    const int first = Heads::first_feature() ^ ring_permutation(kHeadSize, ring_token);
    Part x;
#pragma unroll
    for (int i = 0; i < kGroups; ++i) x.octets[i] = values[i];
    if (feature >= values_start()) {
#pragma unroll
      for (int i = 0; i < 8 * kGroups; ++i) {
        float& value = x.octets[i / 8][i % 8];
        value = fmaf(value_mix, Octet::unpack(operands.mixed[half][i / 8])[i % 8] - value, value);
      }
      const int head = (feature - values_start()) / kHeadSize;
      if (cached) x.store(row.cache + layer.values + layer.at(head, ring_token), first);
      return;
    }

    const HeadNormView norm{nullptr, nullptr, layer.key_norm.epsilon, false, 1.0F / kHeadSize};
    const float factor = Heads::moments(x, norm).inverse_deviation;
#pragma unroll
    for (int pair = 0; pair < 4 * kGroups; ++pair) {
      const float sin[2] = {row.sin[pair] * factor, row.sin[pair] * factor};
      const float cos[2] = {row.cos[pair] * factor, row.cos[pair] * factor};
      Octet& octet = x.octets[pair / 4];
      rotate_pair(octet[pair % 4 * 2], octet[pair % 4 * 2 + 1], sin, cos);
    }
    if (feature < layer.query_width()) {
      if (present) x.store_query(heads.queries, row.index, feature);
    } else if (cached) {
      const int head = (feature - layer.query_width()) / kHeadSize;
      x.store(row.cache + layer.keys + layer.at(head, ring_token), first);
    }
  }
};

template <bool kInt4, typename Input>
void launch(Stream& stream, const Weights& weights, const Input& input,
            const MixedQkvOutput& output) {
  const int rows = output.heads.batch.rows();
  if (output.heads.layer.head_size == 32) {
    launch_gemm<Tile<64, kInt4 ? 1 : 2, false, kInt4>>(stream, weights, rows, input,
                                                       StorePlainHeads<32>{output});
  } else {
    using Tiles = TileList<Tile<64, 1>, Tile<64, 1, true>, Tile<64, 2, true>, Tile<128, 2>,
                           Tile<128, 2, true>>;
    launch_gemm(stream, weights, rows, input, StorePlainHeads<64>{output},
                std::conditional_t<kInt4, WideInt4Tiles, Tiles>{});
  }
}

}  // namespace

void launch_wide_qkv(Stream& stream, const Weights& weights, const WideInput& input,
                     const MixedQkvOutput& output) {
  if (weights.is_int4()) return launch<true>(stream, weights, WidePanels(input, 1), output);
  if (weights.longest_row == 0) return launch<false>(stream, weights, WidePanels(input, 1), output);
  launch<false>(stream, weights, Fp8Panels(input, 1, weights), output);
}

}  // namespace worldgen::gpu
