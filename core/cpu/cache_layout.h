#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/cpu/kernels.h"

namespace worldgen::cpu {

// One head's ring. Token t of slot s has the index s · tokens + t, so slots leave no gaps.
struct HeadCache {
  float* keys = nullptr;  // panels of [head_size, index], in the back end's form
  Rows values;            // [index, head_size padded to vectors]
  size_t head_size = 0, panel = 0;

  // The key's elements, one to a row.
  Rows key(size_t index) const {
    return {keys + index / panel * panel * head_size + index % panel, panel};
  }
  void write_value(size_t index, const float* value) const;
};

// Where each head lies in a cache's one allocation.
class CacheLayout {
 public:
  CacheLayout(const Program& program, const Kernels& kernels);

  size_t floats() const { return layer_starts_.back() + 2 * program_.retention_size(); }
  HeadCache head(float* cache, int layer, size_t head) const;
  // The two copies of the retention states follow the rings.
  std::span<float> retention(float* cache, int slot) const {
    return {cache + layer_starts_.back() + slot * program_.retention_size(),
            program_.retention_size()};
  }
  // A ring's tokens, padded to whole panels.
  size_t capacity(RingShape ring) const;

 private:
  const Program& program_;
  size_t panel_, head_size_, value_width_;
  std::vector<size_t> layer_starts_ = {0};
};

}  // namespace worldgen::cpu
