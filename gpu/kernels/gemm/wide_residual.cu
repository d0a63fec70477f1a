// The large linear layers that end in a sum, as Outputs of gemm.cuh.

#include "gpu/kernels/gemm/token_inputs.cuh"

namespace worldgen::gpu {
namespace {

// A frame has too few tiles of a useful size to fill the device, so blocks also split the inputs.
// norm_rows.cu adds the splits up.
struct StoreSplit : PlainOutput {
  using Row = Bf16*;
  Rows<Bf16> sums;
  int rows;

  __device__ Row row(int index) const { return sums.at(blockIdx.y * rows + index, 0); }
  __device__ void store(Row row, bool present, int feature, const Octet (&values)[1],
                        Operands /*none*/, int /*half*/) const {
    if (present) values[0].store(row + feature);
  }
};

struct AddToResidual : Bf16ResidualOutput, PlainOutput {
  using Row = int;
  struct Operands {
    Octet gate, bias;
  };
  const float* bias;  // may be null

  __device__ Row row(int index) const { return index; }
  __device__ Operands load(const Row (&/*rows*/)[2], int feature) const {
    return {Octet::load_constant(gate + feature),
            bias == nullptr ? Octet{} : Octet::load_constant(bias + feature)};
  }
  __device__ void store(Row row, bool present, int feature, Octet (&values)[1],
                        const Operands& operands, int /*half*/) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) values[0][i] = operands.gate[i] * (values[0][i] + operands.bias[i]);
    if (present) values[0].add_to(residual.at(row, feature));
  }
};

template <typename Output>
void launch_split(Stream& stream, const Weights& weights, const WideInput& input, int splits,
                  const Output& output) {
  if (weights.longest_row == 0) {
    launch_wide(stream, weights, input.rows, WidePanels(input, splits), output);
  } else {
    launch_wide(stream, weights, input.rows, Fp8Panels(input, splits, weights), output);
  }
}

}  // namespace

void launch_partial_sums(Stream& stream, const Weights& weights, const WideInput& input,
                         const PartialSums& output) {
  launch_split(stream, weights, input, output.splits, StoreSplit{{}, output.sums, input.rows});
}

void launch_residual(Stream& stream, const Weights& weights, const WideInput& input,
                     const Bf16ResidualOutput& output) {
  launch_split(stream, weights, input, 1, AddToResidual{output, {}, weights.bias});
}

}  // namespace worldgen::gpu
