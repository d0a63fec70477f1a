#include "gpu/lowering/fp8_slot.h"

#include <cuda_fp8.h>

#include <array>
#include <cmath>

#include "gpu/lowering/constants.h"

namespace worldgen::gpu {
namespace {

// A state has billions of elements, and the toolkit's conversions are slow on the host.
struct Conversions {
  std::array<float, 1 << 8> values{};
  std::array<uint8_t, 1 << 16> codes{};  // by bf16; see store_fp8_slot() for NaN

  Conversions() {
    for (size_t code = 0; code < values.size(); ++code)
      values.at(code) = __half2float(__nv_cvt_fp8_to_halfraw(code, __NV_E4M3));
    for (size_t bits = 0; bits < codes.size(); ++bits) {
      codes.at(bits) =
          __nv_cvt_float_to_fp8(std::fmax(widen(bits), -kLargestFp8), __NV_SATFINITE, __NV_E4M3);
    }
  }
};

const Conversions& conversions() {
  static const Conversions tables;
  return tables;
}

}  // namespace

Fp8Slot::Fp8Slot(Stream& stream, void* ring, const LayerView& layer, Part part, int slot)
    : stream_(stream),
      chunks_(layer),
      part_(part),
      first_token_(slot * layer.tokens % kWideChunkKeys),
      on_device_(static_cast<uint8_t*>(ring) + layer.at(0, slot * layer.tokens - first_token_)),
      device_pitch_(layer.at(1, 0)) {
  chunks_.ring_tokens = round_up(first_token_ + layer.tokens, kWideChunkKeys);
  bytes_.resize(chunks_.at(layer.heads, 0));
  stream_.copy_rows(bytes_.data(), chunks_.at(1, 0), on_device_, device_pitch_, chunks_.at(1, 0),
                    layer.heads);
}

// Calls `visit(its index for the engine, its byte)`.
template <typename Visit>
void Fp8Slot::for_each_element(const Visit& visit) const {
  const auto place = part_ == Part::kKeys ? &LayerView::fp8_key : &LayerView::fp8_value;
  std::vector<size_t> offsets(chunks_.head_size);
  for (int feature = 0; feature < chunks_.head_size; ++feature)
    offsets[feature] = (chunks_.*place)(0, 0, feature);
  size_t index = 0;
  for (int token = first_token_; token < first_token_ + chunks_.tokens; ++token) {
    for (int head = 0; head < chunks_.heads; ++head) {
      const size_t first = (chunks_.*place)(head, token, 0);
      for (const size_t offset : offsets) visit(index++, first + offset);
    }
  }
}

void Fp8Slot::read(std::span<float> out) const {
  const auto& values = conversions().values;
  for_each_element([&](size_t index, size_t byte) { out[index] = values[bytes_[byte]]; });
}

void Fp8Slot::write(std::span<const float> values) {
  const auto& codes = conversions().codes;
  for_each_element([&](size_t index, size_t byte) { bytes_[byte] = codes[narrow(values[index])]; });
  stream_.copy_rows(on_device_, device_pitch_, bytes_.data(), chunks_.at(1, 0), chunks_.at(1, 0),
                    chunks_.heads);
}

}  // namespace worldgen::gpu
