#pragma once

#include <cstdlib>
#include <string>
#include <string_view>

#include "core/base/error.h"

namespace worldgen::gpu {

// WORLDGEN_GPU_KERNELS makes Hopper run the kernels of other cards, to test and to time them.
enum class KernelSwitch {
  kBest,
  kWarp,        // as on RTX 50 cards
  kWarpSerial,  // as on RTX 30 and 40 cards, where kernels cannot overlap
};

inline KernelSwitch kernel_switch() {
  const char* given = std::getenv("WORLDGEN_GPU_KERNELS");
  const std::string_view word = given == nullptr ? "" : given;
  if (word.empty()) return KernelSwitch::kBest;
  if (word == "warp") return KernelSwitch::kWarp;
  if (word == "warp-serial") return KernelSwitch::kWarpSerial;
  throw InputError("WORLDGEN_GPU_KERNELS must be warp or warp-serial, not '" + std::string(word) +
                   "'");
}

}  // namespace worldgen::gpu
