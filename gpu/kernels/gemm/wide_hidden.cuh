#pragma once

// The first layer of a large MLP, as an Output of gemm.cuh. See HiddenOutput.

#include "gpu/kernels/gemm/token_inputs.cuh"

namespace worldgen::gpu {

template <Activation kActivation, bool kFp8, bool kAddend>
struct StoreHidden : HiddenOutput, PlainOutput {
  static constexpr bool kGelu = kActivation == Activation::kGelu;  // which alone has its own bias
  static constexpr Loads kLoads = kAddend || kGelu ? Loads::kAhead : Loads::kConstants;
  struct Row {
    int index;
    float factor;
  };
  struct Operands {
    Octet own, addends[2];
  };
  const float* own_bias;
  Rows<float> lengths;
  float unit;

  StoreHidden(const HiddenOutput& output, const Weights& weights, const WideInput& input)
      : HiddenOutput(output),
        own_bias(weights.bias),
        lengths(input.lengths),
        unit(kFp8 ? kLargestFp8 / weights.longest_row : 1) {}

  __device__ Row row(int index) const {
    if (!kFp8) return {index, 1};
    await_inputs();
    return {index, __fdividef(unit, *lengths.at(index, 0))};
  }
  __device__ Operands load(const Row (&rows)[2], int feature) const {
    Operands operands{};
    if (kGelu) operands.own = Octet::load_constant(own_bias + feature);
#pragma unroll
    for (int half = 0; half < 2 && kAddend; ++half)
      operands.addends[half] = Octet::load(bias.at(rows[half].index / tokens, feature));
    return operands;
  }
  __device__ void store(const Row& row, bool present, int feature, Octet (&values)[1],
                        const Operands& operands, int half) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& value = values[0][i];
      if (kGelu) value += operands.own[i];
      if (kAddend) value += operands.addends[half][i];
      value = kGelu ? gelu(value) : silu(value);
    }
    if (!present) return;
    kFp8 ? (values[0] * row.factor).store_fp8(hidden, row.index, feature)
         : values[0].store(hidden.at(row.index, feature));
  }
};

template <Activation kActivation>
void launch_activation(Stream& stream, const Weights& weights, const WideInput& input,
                       const HiddenOutput& output) {
  const bool fp8 = weights.longest_row != 0, has_addend = output.bias.data != nullptr;
  const int rows = input.rows;
  if (fp8 && has_addend) {
    launch_gemm<Tile<64, 1>, Tile<64, 2>, Tile<128, 2>>(
        stream, weights, rows, Fp8Panels(input, 1, weights),
        StoreHidden<kActivation, true, true>(output, weights, input));
  } else if (has_addend) {
    const auto launch = [&](auto tiles) {
      launch_gemm(stream, weights, rows, WidePanels(input, 1),
                  StoreHidden<kActivation, false, true>(output, weights, input), tiles);
    };
    weights.is_int4()
        ? launch(WideInt4Tiles{})
        : launch(TileList<Tile<32, 1>, Tile<64, 2>, Tile<64, 2, true>, Tile<128, 2>>{});
  } else if (fp8) {
    launch_wide(stream, weights, rows, Fp8Panels(input, 1, weights),
                StoreHidden<kActivation, true, false>(output, weights, input));
  } else {
    launch_wide(stream, weights, rows, WidePanels(input, 1),
                StoreHidden<kActivation, false, false>(output, weights, input));
  }
}

}  // namespace worldgen::gpu
