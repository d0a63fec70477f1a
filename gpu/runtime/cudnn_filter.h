#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "gpu/runtime/layouts.h"
#include "gpu/runtime/stream.h"

namespace worldgen::gpu {

// Images are [count, height, width, channels], and weights [outputs, kernel, kernel, channels].
struct FilterShape {
  int count = 1;
  ImageShape input;
  int outputs = 0, kernel = 1, stride = 1;
  bool fp16 = false;  // otherwise bf16
  bool relu = false;
};

void describe_cudnn(std::string& text);  // its version and its file, or that there is none

// A zero-padded convolution by cuDNN, of one shape and with one algorithm, so a batch cannot change
// a bit. cuDNN is slow to load, so that happens with the first of these.
class CudnnFilter {
 public:
  class Library;
  // Throws Unavailable if cuDNN is missing.
  static std::shared_ptr<Library> open(Stream& stream);

  CudnnFilter(std::shared_ptr<Library> library, const FilterShape& shape, const uint16_t* weights);

  // output = relu(weights ⋆ input + bias + skip). Without a bias there is no relu or skip either.
  void apply(const uint16_t* input, uint16_t* output, const uint16_t* bias = nullptr,
             const uint16_t* skip = nullptr) const;

 private:
  struct Descriptors;

  std::shared_ptr<Library> library_;
  std::shared_ptr<const Descriptors> descriptors_;
  const uint16_t* weights_;
};

}  // namespace worldgen::gpu
