#pragma once

#include <cstddef>

#include "apps/runtime/runtime.h"

namespace worldgen::apps {

// Past this many worlds, a larger batch is no faster and only delays the first results.
inline size_t useful_batch(const Runtime& runtime, size_t threads) {
  constexpr size_t kGpuWorlds = 256, kCpuWorldsPerThread = 2;
  return runtime.is_cpu() ? kCpuWorldsPerThread * threads : kGpuWorlds;
}

}  // namespace worldgen::apps
