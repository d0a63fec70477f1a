#pragma once

#include <memory>

#include "core/backend.h"

namespace worldgen::gpu {

// Throws Unavailable for a card without bf16 tensor cores.
std::unique_ptr<Backend> make_cuda_backend(const Program& program, int device);

}  // namespace worldgen::gpu
