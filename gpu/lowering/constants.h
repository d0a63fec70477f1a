#pragma once

#include <bit>
#include <cstddef>
#include <span>
#include <vector>

#include "core/program/operations.h"
#include "gpu/runtime/arena.h"
#include "gpu/runtime/layouts.h"
#include "gpu/runtime/stream.h"

namespace worldgen::gpu {

// Rounds to the nearest, ties to even.
inline Bf16 narrow(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<Bf16>((bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16);
}

inline float widen(Bf16 bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Device memory for everything that is written once: weights, tables and layer descriptions.
class Constants {
 public:
  explicit Constants(Stream& stream) : stream_(stream) {}

  template <typename Element>
  Element* upload(const std::vector<Element>& values) {
    return static_cast<Element*>(upload_bytes(std::as_bytes(std::span(values))));
  }
  // Followed by zeros up to `size` elements.
  const float* upload_padded(std::vector<float> values, int size);

  // Several layers are interleaved in groups of 32 features. With `channels`, each run of that many
  // inputs is padded as an image's pixel is.
  Weights pack(const std::vector<const Dense*>& layers, int channels = 0);

  // For the wide route, and for fp8. The bias is null if it is all zeros.
  Weights pack_wide(const std::vector<const Dense*>& layers, bool fp8);
  void finish_packing() { staged_.reset(); }

  size_t bytes() const { return memory_.bytes(); }

 private:
  void allocate_matrix(Weights& weights);
  const float* upload_bias(const std::vector<const Dense*>& layers, int rows);
  Weights pack_int4(const std::vector<const Dense*>& layers, Weights weights);
  std::byte* staging(size_t bytes);  // valid until the next call
  // Copies a matrix there as bf16 rows.
  Rows<const Bf16> stage(const Dense& dense);
  void* upload_bytes(std::span<const std::byte> bytes);

  Stream& stream_;
  Arena<DeviceMemory> memory_{allocate_device};
  DeviceMemory staged_;
  size_t staged_bytes_ = 0;
};

// One output's weights as bf16, with each run of `channels` inputs padded as an image's pixel is.
std::vector<Bf16> padded_row(const Dense& dense, int output, int channels);

}  // namespace worldgen::gpu
