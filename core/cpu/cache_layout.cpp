#include "core/cpu/cache_layout.h"

#include <algorithm>

namespace worldgen::cpu {

void HeadCache::write_value(size_t index, const float* value) const {
  std::fill(std::copy_n(value, head_size, values[index]), values[index + 1], 0.0F);
}

CacheLayout::CacheLayout(const Program& program, const Kernels& kernels)
    : program_(program),
      panel_(kernels.panel),
      head_size_(program.head_size),
      value_width_(round_up(head_size_, kernels.vector)) {
  for (const AttentionLayer& layer : program.layers) {
    const size_t head = capacity(program.rings[layer.ring]) * (head_size_ + value_width_);
    layer_starts_.push_back(layer_starts_.back() + head * program.cache_heads());
  }
}

size_t CacheLayout::capacity(RingShape ring) const {
  return round_up(static_cast<size_t>(ring.slots()) * program_.tokens, panel_);
}

HeadCache CacheLayout::head(float* cache, int layer, size_t head) const {
  const size_t tokens = capacity(program_.ring_of(layer));
  float* keys = cache + layer_starts_[layer] + head * tokens * (head_size_ + value_width_);
  return {keys, {keys + tokens * head_size_, value_width_}, head_size_, panel_};
}

}  // namespace worldgen::cpu
