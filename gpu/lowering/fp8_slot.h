#pragma once

#include <span>
#include <vector>

#include "gpu/runtime/layouts.h"
#include "gpu/runtime/stream.h"

namespace worldgen::gpu {

// The host's copy of the chunks that hold one slot of a ring in fp8.
class Fp8Slot {
 public:
  enum class Part { kKeys, kValues };

  Fp8Slot(Stream& stream, void* ring, const LayerView& layer, Part part, int slot);

  // Both as [token][head][feature]. Writing rounds as the kernels do: to bf16, and then to e4m3.
  void read(std::span<float> out) const;
  void write(std::span<const float> values);

 private:
  template <typename Visit>
  void for_each_element(const Visit& visit) const;

  Stream& stream_;
  LayerView chunks_;  // as a ring of their own
  Part part_;
  int first_token_;  // of the slot, in those
  uint8_t* on_device_;
  size_t device_pitch_;
  std::vector<uint8_t> bytes_;
};

}  // namespace worldgen::gpu
