#include "gpu/cudnn_convolution.h"

#include <stdexcept>

#ifdef WORLDGEN_HAS_CUDNN

#include <cudnn.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <memory>

#include "gpu/kernels/launches.h"

namespace worldgen::gpu {
namespace {

template <typename Function>
Function* cudnn_function(const char* name) {
  static void* const library = dlopen(fmt::format("libcudnn.so.{}", CUDNN_MAJOR).c_str(), RTLD_NOW);
  void* address = library == nullptr ? nullptr : dlsym(library, name);
  if (address == nullptr) {
    throw std::runtime_error(
        fmt::format("this model's stem needs cuDNN {}, which is not installed", CUDNN_MAJOR));
  }
  return reinterpret_cast<Function*>(address);
}

#define WORLDGEN_CUDNN(name) cudnn_function<decltype(name)>(#name)

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw std::runtime_error(
      fmt::format("cuDNN failed: {}", WORLDGEN_CUDNN(cudnnGetErrorString)(status)));
}

template <typename Handle>
std::shared_ptr<Handle> create(cudnnStatus_t (*make)(Handle**), cudnnStatus_t (*destroy)(Handle*)) {
  Handle* handle = nullptr;
  check(make(&handle));
  return {handle, destroy};
}

std::shared_ptr<cudnnTensorStruct> describe_image(const ImageShape& shape, int channels) {
  auto image = create(WORLDGEN_CUDNN(cudnnCreateTensorDescriptor),
                      WORLDGEN_CUDNN(cudnnDestroyTensorDescriptor));
  check(WORLDGEN_CUDNN(cudnnSetTensor4dDescriptor)(
      image.get(), CUDNN_TENSOR_NHWC, CUDNN_DATA_BFLOAT16, 1, channels, shape.height, shape.width));
  return image;
}

}  // namespace

ImageFunction make_cudnn_convolution(const Convolution& operation, ImageShape input, Stream& stream,
                                     Constants& constants) {
  constexpr auto kAlgorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  const int side = operation.kernel;
  const int inputs = round_up(input.channels, kChannelPadding);
  const int outputs = round_up(operation.filter.outputs(), kChannelPadding);
  std::vector<Bf16> weights;
  for (int output = 0; output < operation.filter.outputs(); ++output) {
    const std::vector<Bf16> row = padded_row(operation.filter, output, input.channels);
    weights.insert(weights.end(), row.begin(), row.end());
  }
  weights.resize(static_cast<size_t>(int64_t{outputs} * side * side * inputs));
  const Bf16* device_weights = constants.upload(weights);
  const float* bias = constants.upload_padded(operation.filter.bias, outputs);

  const auto handle = create(WORLDGEN_CUDNN(cudnnCreate), WORLDGEN_CUDNN(cudnnDestroy));
  check(WORLDGEN_CUDNN(cudnnSetStream)(handle.get(), stream.get()));
  const auto from = describe_image(input, inputs);
  const auto to = describe_image(input, outputs);
  const auto filter = create(WORLDGEN_CUDNN(cudnnCreateFilterDescriptor),
                             WORLDGEN_CUDNN(cudnnDestroyFilterDescriptor));
  check(WORLDGEN_CUDNN(cudnnSetFilter4dDescriptor)(filter.get(), CUDNN_DATA_BFLOAT16,
                                                   CUDNN_TENSOR_NHWC, outputs, inputs, side, side));
  const auto convolution = create(WORLDGEN_CUDNN(cudnnCreateConvolutionDescriptor),
                                  WORLDGEN_CUDNN(cudnnDestroyConvolutionDescriptor));
  check(WORLDGEN_CUDNN(cudnnSetConvolution2dDescriptor)(convolution.get(), side / 2, side / 2, 1, 1,
                                                        1, 1, CUDNN_CROSS_CORRELATION,
                                                        CUDNN_DATA_FLOAT));
  check(WORLDGEN_CUDNN(cudnnSetConvolutionMathType)(convolution.get(), CUDNN_TENSOR_OP_MATH));
  size_t scratch_bytes = 0;
  check(WORLDGEN_CUDNN(cudnnGetConvolutionForwardWorkspaceSize)(
      handle.get(), from.get(), filter.get(), convolution.get(), to.get(), kAlgorithm,
      &scratch_bytes));
  const std::shared_ptr<void> scratch = allocate_device(scratch_bytes + 1);

  return [=](Stream& queue, Rows<Bf16> source, Rows<Bf16> target, int lanes) {
    const float one = 1;
    const float zero = 0;
    for (int lane = 0; lane < lanes; ++lane) {
      check(WORLDGEN_CUDNN(cudnnConvolutionForward)(
          handle.get(), &one, from.get(), source.at(lane * input.pixels(), 0), filter.get(),
          device_weights, convolution.get(), kAlgorithm, scratch.get(), scratch_bytes, &zero,
          to.get(), target.at(lane * input.pixels(), 0)));
    }
    queue.separate();
    launch_bias_silu(queue, {target, lanes * input.pixels(), bias});
  };
}

}  // namespace worldgen::gpu

#else

namespace worldgen::gpu {

ImageFunction make_cudnn_convolution(const Convolution& /*operation*/, ImageShape /*input*/,
                                     Stream& /*stream*/, Constants& /*constants*/) {
  throw std::runtime_error("this model's stem needs cuDNN, and worldgen was built without it");
}

}  // namespace worldgen::gpu

#endif
