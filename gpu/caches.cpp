#include "gpu/caches.h"

#include <algorithm>
#include <utility>

#include "gpu/support.h"

namespace worldgen::gpu {
namespace {

// Calls `visit(offset by token, offset by head, count)` for each run of features of a slot.
template <typename Visit>
void for_each_run(const LayerView& layer, int tokens, int slot, const Visit& visit) {
  const int run = has_fast_heads(layer.head_size) ? 8 : layer.head_size;
  size_t by_token = 0;
  for (int token = 0; token < tokens; ++token) {
    const int permutation = layer.permutation(slot * tokens + token);
    for (int head = 0; head < layer.heads; ++head) {
      const size_t start = (static_cast<size_t>(head) * tokens + token) * layer.head_size;
      for (int feature = 0; feature < layer.head_size; feature += run, by_token += run) {
        visit(by_token, start + (feature ^ permutation), run);
      }
    }
  }
}

}  // namespace

Caches::Caches(const Program& program, Stream& stream, Constants& constants)
    : program_(program),
      stream_(stream),
      staged_(static_cast<size_t>(program.tokens) * static_cast<size_t>(program.cache_width())) {
  const auto upload = [&](const HeadNorm& norm) {
    const bool none = norm.kind == NormKind::kNone;
    return HeadNormView{constants.upload(norm.weight), constants.upload(norm.bias),
                        none ? 1 : norm.epsilon, norm.kind == NormKind::kLayer,
                        none ? 0 : 1 / static_cast<float>(program.head_size)};
  };
  for (const AttentionLayer& layer : program.layers) {
    LayerView view{
        .ring = layer.ring,
        .ring_tokens = program.rings.at(static_cast<size_t>(layer.ring)).slots() * program.tokens,
        .heads = program.cache_heads(),
        .head_size = program.head_size,
        .query_group = program.query_group,
        .query_norm = upload(layer.query_norm),
        .key_norm = upload(layer.key_norm),
        .norm_first = layer.norm_first,
        .logit_scale = layer.logit_scale,
        .slopes = layer.slopes.empty() ? nullptr : constants.upload(layer.slopes)};
    const auto add_ring = [&] {
      return std::exchange(elements_, elements_ + view.at(view.heads, 0));
    };
    view.keys = add_ring();
    view.values = add_ring();
    view.stored_keys = key_form() == KeyForm::kRotated ? view.keys : add_ring();
    layers_.push_back(view);
  }
  ring_elements_ = elements_;
  if (program.codec) elements_ += codec_memory_size(*program.codec);
  retention_offset_ = elements_ += elements_ % 2;
  elements_ += 2 * program.retention_size() * sizeof(float) / sizeof(Bf16);
}

KeyForm Caches::key_form() const {
  const Rotation& rotation = program_.rotation;
  return rotation.frequencies.empty() && !rotation.absolute() ? KeyForm::kUnpositioned
                                                              : KeyForm::kRotated;
}

Bf16* Caches::address(CacheId cache) const {
  return static_cast<Bf16*>(memory_.at(static_cast<size_t>(cache)).get());
}

float* Caches::retention(CacheId cache, int slot) const {
  return reinterpret_cast<float*>(address(cache) + retention_offset_) +
         slot * program_.retention_size();
}

CacheId Caches::create() {
  if (unused_.empty()) {
    memory_.push_back(allocate_device(bytes_each()));
    unused_.reserve(memory_.size());  // so that destroy() cannot fail
    return static_cast<CacheId>(memory_.size()) - 1;
  }
  const CacheId cache = unused_.back();
  unused_.pop_back();
  return cache;
}

void Caches::read_ring(const Bf16* ring, const LayerView& layer, int slot, std::span<float> out) {
  const size_t head_bytes = layer.at(0, program_.tokens) * sizeof(Bf16);
  stream_.copy_rows(staged_.data(), head_bytes, ring + layer.at(0, slot * program_.tokens),
                    layer.at(1, 0) * sizeof(Bf16), head_bytes, static_cast<size_t>(layer.heads));
  for_each_run(layer, program_.tokens, slot, [&](size_t by_token, size_t by_head, int count) {
    std::transform(&staged_[by_head], &staged_[by_head] + count, &out[by_token],
                   [](Bf16 bits) { return widen(bits); });
  });
}

void Caches::write_ring(Bf16* ring, const LayerView& layer, int slot,
                        std::span<const float> values) {
  for_each_run(layer, program_.tokens, slot, [&](size_t by_token, size_t by_head, int count) {
    std::transform(&values[by_token], &values[by_token] + count, &staged_[by_head],
                   [](float value) { return narrow(value); });
  });
  const size_t head_bytes = layer.at(0, program_.tokens) * sizeof(Bf16);
  stream_.copy_rows(ring + layer.at(0, slot * program_.tokens), layer.at(1, 0) * sizeof(Bf16),
                    staged_.data(), head_bytes, head_bytes, static_cast<size_t>(layer.heads));
}

void Caches::read(CacheId cache, int layer_index, int slot, CacheSlot out) {
  const LayerView& view = layer(layer_index);
  read_ring(address(cache) + view.stored_keys, view, slot, out.keys);
  read_ring(address(cache) + view.values, view, slot, out.values);
}

void Caches::write(CacheId cache, int layer_index, int slot, std::span<const float> keys,
                   std::span<const float> values) {
  const LayerView& view = layer(layer_index);
  write_ring(address(cache) + view.stored_keys, view, slot, keys);
  write_ring(address(cache) + view.values, view, slot, values);
}

}  // namespace worldgen::gpu
