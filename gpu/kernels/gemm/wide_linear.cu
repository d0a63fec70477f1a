// The large linear layers that end in an activation, as Outputs of gemm.cuh.

#include "gpu/kernels/gemm/wide_hidden.cuh"

namespace worldgen::gpu {
namespace {

// The sums of a GEMM in fp8 cannot start at the bias, as they are on another scale.
struct StoreBiasedFloats : StoreFloats {
  const float* bias;  // may be null

  __device__ void store(Row row, bool present, int feature, Octet (&values)[1], Operands none,
                        int half) const {
    const Octet own = bias == nullptr ? Octet{} : Octet::load_constant(bias + feature);
#pragma unroll
    for (int i = 0; i < 8; ++i) values[0][i] += own[i];
    StoreFloats::store(row, present, feature, values, none, half);
  }
};

}  // namespace

void launch_hidden(Stream& stream, const Weights& weights, const WideInput& input,
                   const HiddenOutput& output) {
  launch_activation<Activation::kSilu>(stream, weights, input, output);
}

void launch_floats(Stream& stream, const Weights& weights, const WideInput& input, bool silu,
                   Rows<float> output) {
  const StoreFloats store{{}, output, silu};
  if (weights.longest_row != 0) {
    return launch_gemm<Tile<64, 1>>(stream, weights, input.rows, Fp8Panels(input, 1, weights),
                                    StoreBiasedFloats{store, weights.bias});
  }
  launch_gemm<Tile<32, 1>, Int4Tile<32, 1>>(stream, weights, input.rows, WidePanels(input, 1),
                                            store);
}

}  // namespace worldgen::gpu
