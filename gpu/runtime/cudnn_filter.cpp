#include "gpu/runtime/cudnn_filter.h"

#include "gpu/runtime/unavailable.h"

#ifdef WORLDGEN_HAS_CUDNN

#include <cudnn.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <utility>

#include "core/base/binary_folder.h"

namespace worldgen::gpu {
namespace {

namespace fs = std::filesystem;

// Where pip may have put cuDNN: in the active environment, around this module, or with the user's
// or the system's packages.
std::vector<fs::path> pip_folders() {
  std::vector<fs::path> prefixes;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const char* prefix = std::getenv(variable)) prefixes.emplace_back(prefix);
  }
  for (fs::path above = binary_folder(); above.has_relative_path(); above = above.parent_path()) {
    if (above.filename() == "lib") prefixes.push_back(above.parent_path());
  }
  if (const char* home = std::getenv("HOME")) prefixes.push_back(fs::path(home) / ".local");
  prefixes.emplace_back("/usr/local");
  std::erase_if(prefixes, [](const fs::path& prefix) { return !prefix.is_absolute(); });

  std::vector<fs::path> folders;
  for (const fs::path& prefix : prefixes) {
    std::error_code ignored;
    for (const fs::path& python : fs::directory_iterator(prefix / "lib", ignored)) {
      if (!python.filename().string().starts_with("python3")) continue;
      for (const char* packages : {"site-packages", "dist-packages"})
        folders.push_back(python / packages / "nvidia/cudnn/lib");
    }
  }
  return folders;
}

// The system's, else the one whose header this was built with, else pip's. Null if there is none.
void* open_cudnn() {
  std::vector<fs::path> folders = pip_folders();
  folders.insert(folders.begin(), {"", WORLDGEN_CUDNN_FOLDER});
  for (const fs::path& folder : folders) {
    const fs::path path = folder / fmt::format("libcudnn.so.{}", CUDNN_MAJOR);
    if (void* library = dlopen(path.c_str(), RTLD_NOW)) return library;
  }
  return nullptr;
}

template <typename Function>
Function* cudnn_function(const char* name) {
  static void* const library = open_cudnn();
  void* address = library == nullptr ? nullptr : dlsym(library, name);
  if (address == nullptr) {
    throw Unavailable(
        fmt::format("this model needs cuDNN {}, which is not installed; run `pip install "
                    "nvidia-cudnn-cu{}`, or add its folder to LD_LIBRARY_PATH",
                    CUDNN_MAJOR, CUDART_VERSION / 1000));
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

constexpr auto kAlgorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;

std::shared_ptr<cudnnTensorStruct> describe(cudnnDataType_t type, int count,
                                            const ImageShape& shape) {
  auto images = create(WORLDGEN_CUDNN(cudnnCreateTensorDescriptor),
                       WORLDGEN_CUDNN(cudnnDestroyTensorDescriptor));
  check(WORLDGEN_CUDNN(cudnnSetTensor4dDescriptor)(images.get(), CUDNN_TENSOR_NHWC, type, count,
                                                   shape.channels, shape.height, shape.width));
  return images;
}

}  // namespace

class CudnnFilter::Library {
 public:
  Stream& stream;
  std::shared_ptr<cudnnContext> handle;
  DeviceMemory scratch = {};  // for all filters; it grows only while they are being made
  size_t scratch_bytes = 0;
};

struct CudnnFilter::Descriptors {
  std::shared_ptr<cudnnTensorStruct> input, output, bias;
  std::shared_ptr<cudnnFilterStruct> filter;
  std::shared_ptr<cudnnConvolutionStruct> convolution;
  std::shared_ptr<cudnnActivationStruct> activation;
};

std::shared_ptr<CudnnFilter::Library> CudnnFilter::open(Stream& stream) {
  const auto handle = create(WORLDGEN_CUDNN(cudnnCreate), WORLDGEN_CUDNN(cudnnDestroy));
  check(WORLDGEN_CUDNN(cudnnSetStream)(handle.get(), stream.lend()));
  return std::make_shared<Library>(Library{stream, handle});
}

CudnnFilter::CudnnFilter(std::shared_ptr<Library> library, const FilterShape& shape,
                         const uint16_t* weights)
    : library_(std::move(library)), weights_(weights) {
  const cudnnDataType_t type = shape.fp16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
  const ImageShape output{divide_up(shape.input.height, shape.stride),
                          divide_up(shape.input.width, shape.stride), shape.outputs};
  const Descriptors d{describe(type, shape.count, shape.input),
                      describe(type, shape.count, output),
                      describe(type, 1, {1, 1, shape.outputs}),
                      create(WORLDGEN_CUDNN(cudnnCreateFilterDescriptor),
                             WORLDGEN_CUDNN(cudnnDestroyFilterDescriptor)),
                      create(WORLDGEN_CUDNN(cudnnCreateConvolutionDescriptor),
                             WORLDGEN_CUDNN(cudnnDestroyConvolutionDescriptor)),
                      create(WORLDGEN_CUDNN(cudnnCreateActivationDescriptor),
                             WORLDGEN_CUDNN(cudnnDestroyActivationDescriptor))};
  check(WORLDGEN_CUDNN(cudnnSetFilter4dDescriptor)(d.filter.get(), type, CUDNN_TENSOR_NHWC,
                                                   shape.outputs, shape.input.channels,
                                                   shape.kernel, shape.kernel));
  check(WORLDGEN_CUDNN(cudnnSetConvolution2dDescriptor)(
      d.convolution.get(), shape.kernel / 2, shape.kernel / 2, shape.stride, shape.stride, 1, 1,
      CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  check(WORLDGEN_CUDNN(cudnnSetConvolutionMathType)(d.convolution.get(), CUDNN_TENSOR_OP_MATH));
  check(WORLDGEN_CUDNN(cudnnSetActivationDescriptor)(
      d.activation.get(), shape.relu ? CUDNN_ACTIVATION_RELU : CUDNN_ACTIVATION_IDENTITY,
      CUDNN_NOT_PROPAGATE_NAN, 0));
  size_t bytes = 0;
  check(WORLDGEN_CUDNN(cudnnGetConvolutionForwardWorkspaceSize)(
      library_->handle.get(), d.input.get(), d.filter.get(), d.convolution.get(), d.output.get(),
      kAlgorithm, &bytes));
  bytes += size_t{1} << 20;  // that figure is for the convolution alone
  if (bytes > library_->scratch_bytes) {
    library_->scratch.reset();
    library_->scratch = allocate_device(library_->scratch_bytes = bytes);
  }
  descriptors_ = std::make_shared<Descriptors>(d);
}

void CudnnFilter::apply(const uint16_t* input, uint16_t* output, const uint16_t* bias,
                        const uint16_t* skip) const {
  const float one = 1;
  const float zero = 0;
  const Descriptors& d = *descriptors_;
  const Library& library = *library_;
  if (bias == nullptr) {
    check(WORLDGEN_CUDNN(cudnnConvolutionForward)(
        library.handle.get(), &one, d.input.get(), input, d.filter.get(), weights_,
        d.convolution.get(), kAlgorithm, library.scratch.get(), library.scratch_bytes, &zero,
        d.output.get(), output));
  } else {
    check(WORLDGEN_CUDNN(cudnnConvolutionBiasActivationForward)(
        library.handle.get(), &one, d.input.get(), input, d.filter.get(), weights_,
        d.convolution.get(), kAlgorithm, library.scratch.get(), library.scratch_bytes,
        skip == nullptr ? &zero : &one, d.output.get(), skip == nullptr ? output : skip,
        d.bias.get(), bias, d.activation.get(), d.output.get(), output));
  }
  library.stream.separate();
}

}  // namespace worldgen::gpu

void worldgen::gpu::describe_cudnn(std::string& text) {
  void* library = worldgen::gpu::open_cudnn();
  void* version = library == nullptr ? nullptr : dlsym(library, "cudnnGetVersion");
  Dl_info where{};
  if (version == nullptr || dladdr(version, &where) == 0) {
    text = fmt::format("cuDNN {} is not installed", CUDNN_MAJOR);
    return;
  }
  text = fmt::format("cuDNN {} from {}", reinterpret_cast<decltype(&cudnnGetVersion)>(version)(),
                     where.dli_fname);
}

#else

void worldgen::gpu::describe_cudnn(std::string& text) { text = "built without cuDNN"; }

namespace worldgen::gpu {

std::shared_ptr<CudnnFilter::Library> CudnnFilter::open(Stream& /*stream*/) {
  throw Unavailable(
      "this model needs cuDNN, and worldgen was built without it; run `pip install "
      "nvidia-cudnn-cu" +
      std::to_string(CUDART_VERSION / 1000) + "`, and build again");
}

// Nothing reaches these without a library.
CudnnFilter::CudnnFilter(std::shared_ptr<Library> /*library*/, const FilterShape& /*shape*/,
                         const uint16_t* weights)
    : weights_(weights) {}

void CudnnFilter::apply(const uint16_t* /*input*/, uint16_t* /*output*/, const uint16_t* /*bias*/,
                        const uint16_t* /*skip*/) const {}

}  // namespace worldgen::gpu

#endif
