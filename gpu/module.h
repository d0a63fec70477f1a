#pragma once

#include "gpu/loader.h"

// The entry points of both CUDA modules, which are always built with the program that loads them.
extern "C" {
int worldgen_cuda_version();  // of the toolkit, such as 13000
void worldgen_cuda_describe_cudnn(std::string& text);
// These two throw gpu::Unavailable.
int worldgen_cuda_device_count();
worldgen::Backend* worldgen_cuda_make_backend(const worldgen::Network& network, int device,
                                              worldgen::gpu::Precision precision);
}
