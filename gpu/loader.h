#pragma once

#include <memory>
#include <string>

#include "core/program/backend.h"
#include "gpu/lowering/kernel_choice.h"
#include "gpu/runtime/unavailable.h"

namespace worldgen::gpu {

// Loads the CUDA module from beside the program and makes the back end on one card.
// `network` must outlive it.
std::unique_ptr<Backend> make_backend(const Network& network, int device = 0,
                                      Precision precision = {});

// Throws Unavailable rather than return 0.
int device_count();

// The versions of CUDA and cuDNN that the module has. It needs no GPU. Throws Unavailable.
std::string describe_module();

}  // namespace worldgen::gpu
