#pragma once

#include <cstddef>
#include <string>

#include "core/program/model.h"

namespace worldgen::apps {

// The device memory that `worldgen bench` would report, from shapes alone.
struct MemoryNeed {
  size_t weights = 0, caches = 0, scratch = 0;

  size_t total() const { return weights + caches + scratch; }
};

// fp32 is the CPU's, and bf16 and fp8 are a GPU's. Throws InputError if the model lacks the type.
MemoryNeed estimate_memory(const Model& model, const Sampling& sampling, int worlds,
                           const std::string& dtype, bool fp8_attention);

}  // namespace worldgen::apps
