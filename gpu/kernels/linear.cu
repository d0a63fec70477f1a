// The linear layers, as Outputs of gemm.cuh.

#include "gpu/kernels/token_inputs.cuh"

namespace worldgen::gpu {
namespace {

// Starts the residual: the product for a patch, a learned vector for an extra token.
struct StoreTokens : EmbedOutput, PlainOutput {
  struct Row {
    float* target;
    const float* extra;
  };

  __device__ Row row(int index) const {
    const int extra = index % batch.tokens - patches;
    return {residual.at(index, 0), extra < 0 ? nullptr : extra_tokens.at(extra, 0)};
  }
  __device__ void store(const Row& row, bool present, int feature, const Octet (&values)[1],
                        Operands /*none*/, int /*half*/) const {
    if (!present) return;
    (row.extra == nullptr ? values[0] : Octet::load_constant(row.extra + feature))
        .store(row.target + feature);
  }
};

// residual += gate * product
struct AddGated : ResidualOutput {
  static constexpr int kGroups = 1;
  static constexpr bool kLoadsAhead = true;
  struct Row {
    float* target;
    const float* gates;
  };
  struct Operands {
    Octet residuals[2], gates[2];
  };

  __device__ Row row(int index) const {
    return {residual.at(index, 0), gate.of(batch.lanes[index / batch.tokens])};
  }
  __device__ Operands load(const Row (&rows)[2], int feature) const {
    return {{Octet::load(rows[0].target + feature), Octet::load(rows[1].target + feature)},
            {Octet::load_constant(rows[0].gates + feature),
             Octet::load_constant(rows[1].gates + feature)}};
  }
  __device__ void store(const Row& row, bool present, int feature, Octet (&values)[1],
                        const Operands& operands, int half) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      values[0][i] = fmaf(operands.gates[half][i], values[0][i], operands.residuals[half][i]);
    }
    if (present) values[0].store(row.target + feature);
  }
};

// value * SiLU(gate). The packing gives one thread both halves, so only the product is written.
struct StoreGated : PlainOutput {
  static constexpr int kGroups = 2;
  using Row = int;
  Panels hidden;

  __device__ Row row(int index) const { return index; }
  __device__ void store(Row row, bool present, int feature, Octet (&values)[2], Operands /*none*/,
                        int /*half*/) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) values[0][i] *= silu(values[1][i]);
    const int column = feature / (2 * kFeatureGroup) * kFeatureGroup + feature % kFeatureGroup;
    if (present) values[0].store(hidden.at(row, column));
  }
};

// Scatters a token to its patch of the velocity image.
struct StorePatches : UnpatchOutput, PlainOutput {
  using Row = float*;  // the patch's first pixel; null for an extra token

  __device__ Row row(int index) const {
    const int across = shape.width / patch;
    const int token = index % batch.tokens;
    const int y = token / across * patch;
    if (y >= shape.height) return nullptr;
    return velocity.at(
        index / batch.tokens * shape.pixels() + y * shape.width + token % across * patch, 0);
  }
  __device__ void store(Row row, bool present, int feature, const Octet (&values)[1],
                        Operands /*none*/, int /*half*/) const {
    if (!present || row == nullptr) return;
    const int line = patch * shape.channels;
    int y = feature / line;
    int x = feature % line;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (y < patch) row[y * shape.width * shape.channels + x] = values[0][i];
      if (++x == line) {
        x = 0;
        ++y;
      }
    }
  }
};

template <typename Output>
void launch_streamed(Stream& stream, const Weights& weights, Panels input, const Output& output) {
  launch_gemm<Tile<32, 1>, Tile<64, 1>, Tile<96, 2>, Tile<160, 2>>(
      stream, weights, output.batch.rows(), StreamedPanels{input}, output);
}

}  // namespace

void launch_embed(Stream& stream, const Weights& weights, Panels input, const EmbedOutput& output) {
  launch_streamed(stream, weights, input, StoreTokens{output, {}});
}

void launch_residual(Stream& stream, const Weights& weights, Panels input,
                     const ResidualOutput& output) {
  launch_streamed(stream, weights, input, AddGated{output});
}

void launch_gated(Stream& stream, const Weights& weights, const NormedInput& input, Panels output) {
  launch_gemm<Tile<64, 1>, Tile<128, 1>, Tile<128, 2>>(
      stream, weights, input.batch.rows(), NormedResidual{input}, StoreGated{{}, output});
}

void launch_unpatch(Stream& stream, const Weights& weights, const NormedInput& input,
                    const UnpatchOutput& output) {
  launch_gemm<Tile<32, 1>>(stream, weights, input.batch.rows(), NormedResidual{input},
                           StorePatches{output, {}});
}

}  // namespace worldgen::gpu
