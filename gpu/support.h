#pragma once

#include "core/program.h"

namespace worldgen::gpu {

// Throws Unavailable, naming each thing in the program that the CUDA back end has no kernel for.
void check_supported(const Program& program);

}  // namespace worldgen::gpu
