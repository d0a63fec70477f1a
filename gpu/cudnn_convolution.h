#pragma once

#include <functional>

#include "gpu/constants.h"

namespace worldgen::gpu {

using ImageFunction =
    std::function<void(Stream& stream, Rows<Bf16> input, Rows<Bf16> output, int lanes)>;

// Convolution, bias and SiLU through cuDNN, for filters too wide for convolution.cu. It is called
// for one image at a time with one algorithm, so the batch cannot change a bit. cuDNN is slow to
// load, so that happens here and only here.
ImageFunction make_cudnn_convolution(const Convolution& operation, ImageShape input, Stream& stream,
                                     Constants& constants);

}  // namespace worldgen::gpu
