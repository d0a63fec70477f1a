#include "gpu/lowering/states.h"

#include <cuda_fp16.h>

#include <algorithm>
#include <tuple>
#include <utility>

namespace worldgen::gpu {
namespace {

// Calls `visit(offset by token, offset by head, count)` for each run of features of a slot.
template <typename Visit>
void for_each_run(const LayerView& layer, int slot, const Visit& visit) {
  const int tokens = layer.tokens;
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

LayerView sinks_of(LayerView layer) {
  layer.ring_tokens = layer.sink_tokens;
  layer.fp8 = false;
  return layer;
}

// The same memory, as a ring whose heads each lie in one piece.
LayerView in_pieces(LayerView layer) {
  if (layer.head_size == kLongHead)
    std::tie(layer.heads, layer.head_size) = std::pair(2 * layer.heads, kPanelColumns);
  return layer;
}

// Of one copy, in elements of 16 bits.
size_t stored_size(const StateTensor& tensor) {
  const auto run = static_cast<int>(tensor.shape.back());
  return tensor.full_precision ? 2 * tensor.size()
                               : tensor.size() / run * round_up(run, kChannelPadding);
}

size_t padded_index(const StateTensor& tensor, size_t index) {
  const auto run = static_cast<int>(tensor.shape.back());
  return index / run * round_up(run, kChannelPadding) + index % run;
}

}  // namespace

States::States(const Network& network, Precision precision, Stream& stream, Constants& constants)
    : network_(network), stream_(stream) {
  for (int index = 0; index < std::ssize(network.layers); ++index) {
    const Attention& layer = network.layer(index);
    const auto upload = [&](const HeadNorm& norm) {
      const bool none = norm.kind == NormKind::kNone;
      return HeadNormView{constants.upload(norm.weight), constants.upload(norm.bias),
                          none ? 1 : norm.epsilon, norm.kind == NormKind::kLayer,
                          none ? 0 : 1 / static_cast<float>(norm.weight.size())};
    };
    LayerView view{.ring = layer.ring,
                   .tokens = layer.tokens,
                   .ring_tokens = ring_tokens(network, index, precision),
                   .heads = layer.kv_heads(),
                   .head_size = layer.head_size,
                   .query_group = layer.query_group,
                   .query_norm = upload(layer.query_norm),
                   .key_norm = upload(layer.key_norm),
                   .norm_first = layer.norm_first,
                   .logit_scale = layer.logit_scale,
                   .slopes = layer.slopes.empty() ? nullptr : constants.upload(layer.slopes),
                   .norm_across_heads = layer.norm_across_heads,
                   .fp8 = has_fp8_cache(network, index, precision)};
    const size_t elements = view.at(view.heads, 0) / (view.fp8 ? 2 : 1);
    view.keys = reserve(elements);
    view.values = reserve(elements);
    view.stored_keys = key_form() == KeyForm::kRotated ? view.keys : reserve(elements);
    if (const RingShape ring = network.ring_of(index); ring.sinks_follow) {
      view.sink_tokens = ring.sinks * layer.tokens;
      view.sink_keys = reserve(ring.sinks * layer.slot_size());
    }
    add_rope(index, view, constants);
    layers_.push_back(view);
    staged_.resize(std::max(staged_.size(), layer.slot_size()));
  }
  for (const StateTensor& tensor : network.tensors)
    tensor_offsets_.push_back(reserve(tensor.copies() * stored_size(tensor)));
}

size_t States::reserve(size_t elements) {
  return std::exchange(elements_, elements_ + aligned_bytes(elements, 64));
}

void States::add_rope(int index, LayerView& view, Constants& constants) {
  const Attention& layer = network_.layer(index);
  view.rope_offset = LayerView::kNoTable;
  if (layer.rope == kNoRope) return;
  const auto first =
      std::ranges::find(network_.layers, layer.rope, &Attention::rope) - network_.layers.begin();
  const Rope& rope = network_.ropes[layer.rope];
  if (first < index) {
    const LayerView& same = layers_[first];
    std::tie(view.rope_offset, view.sin, view.cos) = std::tie(same.rope_offset, same.sin, same.cos);
  } else if (view.moves_keys()) {
    view.sin = constants.upload(rope.sin);
    view.cos = constants.upload(rope.cos);
  } else {
    std::vector<double> token_angles = rope.token_angles, frame_angles = rope.frame_angles;
    for (int token = 0; token < layer.tokens; ++token) {
      for (const double each : rope.frequencies) token_angles.push_back(token * each);
    }
    for (const double each : rope.frequencies) frame_angles.push_back(layer.tokens * each);
    view.rope_offset =
        std::exchange(rope_floats_, rope_floats_ + round_up(2 * layer.tokens * layer.head_size, 8));
    ropes_.push_back({constants.upload(token_angles), constants.upload(frame_angles), layer.tokens,
                      layer.head_size, view.rope_offset});
  }
}

StateId States::create() {
  if (unused_.empty()) {
    memory_.push_back(
        allocate_device(std::max<size_t>(bytes_each(), 1)));  // null would mean padding
    unused_.reserve(memory_.size());                          // so that destroy() cannot fail
    // Attention reads whole chunks of a ring in fp8, so its values must never be NaN.
    if (std::ranges::any_of(layers_, &LayerView::fp8))
      stream_.clear(memory_.back().get(), bytes_each());
    return static_cast<StateId>(memory_.size()) - 1;
  }
  const StateId state = unused_.back();
  unused_.pop_back();
  return state;
}

void States::read_ring(Bf16* ring, const LayerView& layer, Part part, int slot,
                       std::span<float> out) {
  if (layer.fp8) return Fp8Slot(stream_, ring, layer, part, slot).read(out);
  const LayerView view = in_pieces(layer);
  const size_t head_bytes = view.at(0, view.tokens) * sizeof(Bf16);
  stream_.copy_rows(staged_.data(), head_bytes, ring + view.at(0, slot * view.tokens),
                    view.at(1, 0) * sizeof(Bf16), head_bytes, static_cast<size_t>(view.heads));
  for_each_run(view, slot, [&](size_t by_token, size_t by_head, int count) {
    std::transform(&staged_[by_head], &staged_[by_head] + count, &out[by_token],
                   [](Bf16 bits) { return widen(bits); });
  });
}

void States::write_ring(Bf16* ring, const LayerView& layer, Part part, int slot,
                        std::span<const float> values) {
  if (layer.fp8) return Fp8Slot(stream_, ring, layer, part, slot).write(values);
  const LayerView view = in_pieces(layer);
  for_each_run(view, slot, [&](size_t by_token, size_t by_head, int count) {
    std::transform(&values[by_token], &values[by_token] + count, &staged_[by_head],
                   [](float value) { return narrow(value); });
  });
  const size_t head_bytes = view.at(0, view.tokens) * sizeof(Bf16);
  stream_.copy_rows(ring + view.at(0, slot * view.tokens), view.at(1, 0) * sizeof(Bf16),
                    staged_.data(), head_bytes, head_bytes, static_cast<size_t>(view.heads));
}

void States::read_kv(StateId state, int index, int slot, CacheSlot out) {
  const LayerView& view = layer(index);
  if (slot * view.tokens < view.sink_tokens) {
    read_ring(address(state) + view.sink_keys, sinks_of(view), Part::kKeys, slot, out.keys);
  } else {
    read_ring(address(state) + view.stored_keys, view, Part::kKeys, slot, out.keys);
  }
  read_ring(address(state) + view.values, view, Part::kValues, slot, out.values);
}

void States::write_kv(StateId state, int index, int slot, std::span<const float> keys,
                      std::span<const float> values) {
  const LayerView& view = layer(index);
  if (slot * view.tokens < view.sink_tokens)
    write_ring(address(state) + view.sink_keys, sinks_of(view), Part::kKeys, slot, keys);
  write_ring(address(state) + view.stored_keys, view, Part::kKeys, slot, keys);
  write_ring(address(state) + view.values, view, Part::kValues, slot, values);
}

void States::clear_tensors(StateId state) {
  if (tensor_offsets_.empty()) return;
  stream_.clear(address(state) + tensor_offset(0), (elements_ - tensor_offset(0)) * sizeof(Bf16));
}

std::vector<float> States::read_tensor(StateId state, int index, int copy) {
  const StateTensor& tensor = network_.tensors.at(index);
  const Bf16* from = address(state) + tensor_offset(index) + copy * stored_size(tensor);
  std::vector<float> values(tensor.size());
  if (tensor.full_precision) {
    stream_.copy(values.data(), from, values.size() * sizeof(float));
    return values;
  }
  std::vector<__half> stored(stored_size(tensor));
  stream_.copy(stored.data(), from, stored.size() * sizeof(Fp16));
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = __half2float(stored[padded_index(tensor, i)]);
  return values;
}

void States::write_tensor(StateId state, int index, int copy, std::span<const float> values) {
  const StateTensor& tensor = network_.tensors.at(index);
  Bf16* to = address(state) + tensor_offset(index) + copy * stored_size(tensor);
  if (tensor.full_precision) return stream_.copy(to, values.data(), values.size_bytes());
  std::vector<__half> stored(stored_size(tensor), __float2half_rn(0));
  for (size_t i = 0; i < values.size(); ++i)
    stored[padded_index(tensor, i)] = __float2half_rn(values[i]);
  stream_.copy(to, stored.data(), stored.size() * sizeof(Fp16));
}

}  // namespace worldgen::gpu
