#pragma once

#include <cstddef>

#include "core/cpu/stage.h"

namespace worldgen::cpu {

// The bytes that one world needs, known from shapes before anything is allocated.
struct Footprint {
  size_t weights_in_place = 0;
  size_t packed_weights = 0;  // these two leave out padding and other small parts
  size_t buffers = 0;
  size_t cache = 0;  // with the codec's memory
  size_t codec_scratch = 0;
  size_t video = 0;  // a decoded step, as floats and bytes
  size_t weight_count = 0;

  double mean_weight_bytes() const {
    return static_cast<double>(weights_in_place + packed_weights) /
           static_cast<double>(weight_count);
  }
};

Footprint footprint_of(const Machine& machine);

// Throws InputError, with what is needed, if that is more than `available` bytes.
void check_fits(const Footprint& footprint, size_t available);

}  // namespace worldgen::cpu
