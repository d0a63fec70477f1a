// A file of its own, as these kernels take long to compile.

#include "gpu/kernels/gemm/wide_hidden.cuh"

namespace worldgen::gpu {

void launch_gelu_hidden(Stream& stream, const Weights& weights, const WideInput& input,
                        const HiddenOutput& output) {
  launch_activation<Activation::kGelu>(stream, weights, input, output);
}

}  // namespace worldgen::gpu
