#include "core/models/toy_wm/layout.h"

#include <fmt/format.h>

#include <algorithm>

namespace worldgen::toy_wm {
namespace {

// The size of one axis of a stored tensor, if it has the expected rank.
int64_t stored_extent(const TensorMap& weights, const std::string& name, size_t rank, size_t axis,
                      int64_t otherwise) {
  const auto found = weights.find(name);
  if (found == weights.end() || found->second.shape().size() != rank) return otherwise;
  return found->second.shape()[axis];
}

class LayoutBuilder {
 public:
  explicit LayoutBuilder(const Spec& spec) : spec_(spec) {}

  void tensor(std::string name, Shape shape, bool holds_indices = false) {
    layout_.push_back({std::move(name), std::move(shape), holds_indices});
  }

  void layer(const std::string& name, const Shape& weight) {
    tensor(name + ".weight", weight);
    tensor(name + ".bias", {weight.front()});
  }

  void norm(const std::string& name, int64_t width) {
    if (spec_.generation == Generation::kDit) {
      tensor(name + ".w", {width});
    } else {
      layer(name, {width});
    }
  }

  void block(int index) {
    const std::string prefix = block_prefix(index);
    const int64_t width = spec_.d_model;
    const bool serial = spec_.block == Block::kSerial;
    norm(prefix + "norm1", width);
    if (spec_.retains(index)) {
      layer(prefix + "retention.QKVG", {4 * width, width});
      layer(prefix + "retention.decay", {spec_.n_heads, width});
      layer(prefix + "retention.O", {width, width});
    } else {
      attention(prefix);
    }
    if (serial) norm(prefix + "norm2", width);
    layer(prefix + "geglu.up_proj", {4 * width, width});
    layer(prefix + "geglu.up_gate", {4 * width, width});
    layer(prefix + "geglu.down", {width, 4 * width});
    layer(prefix + "modulation.1", {(serial ? 6 : 4) * width, width});
  }

  void attention(const std::string& prefix) {
    const int64_t width = spec_.d_model;
    const int64_t heads = spec_.n_heads;
    const int64_t head_size = spec_.head_size();
    if (spec_.generation == Generation::kDit) {
      layer(prefix + "selfattn.QKV", {3 * width, width});
      layer(prefix + "selfattn.O", {width, width});
    } else {
      for (const char* part : {"Q", "K", "V"}) {
        tensor(prefix + "selfattn.W_" + part, {heads, width, head_size});
        tensor(prefix + "selfattn.b_" + part, {heads, head_size});
      }
      tensor(prefix + "selfattn.W_O", {heads, head_size, width});
      tensor(prefix + "selfattn.b_O", {width});
    }
    for (const bool of_keys : {false, true}) {
      norm(prefix + head_norm_name(spec_, of_keys), head_size);
    }
  }

  std::vector<TensorLayout> finish() { return std::move(layout_); }

 private:
  const Spec& spec_;
  std::vector<TensorLayout> layout_;
};

}  // namespace

std::string block_prefix(int block) { return fmt::format("blocks.{}.", block); }

std::string stem_convolution_name(int index, const Variant& variant) {
  return fmt::format("patch.init_conv_seq.{}", index * (variant.stem_norms ? 3 : 2));
}

std::string stem_norm_name(int index) {
  return fmt::format("patch.init_conv_seq.{}", 3 * index + 2);
}

std::string head_norm_name(const Spec& spec, bool of_keys) {
  if (spec.generation == Generation::kDit) return of_keys ? "selfattn.lnk" : "selfattn.lnq";
  return of_keys ? "selfattn.ln2" : "selfattn.ln1";
}

Variant find_variant(const Spec& spec, const TensorMap& weights) {
  constexpr int64_t kMaxActions = 65536;
  Variant variant;
  variant.actions = static_cast<int>(std::clamp<int64_t>(
      stored_extent(weights, "action_emb.weight", 2, 0, variant.actions), 1, kMaxActions));
  variant.stem_norms = spec.stem == Stem::kConv && weights.contains(stem_norm_name(1) + ".weight");
  if (spec.rope_type == RopeType::kVid) {
    for (const char axis : {'x', 'y', 't'}) {
      const std::string name = fmt::format("rope_seq.sins_{}", axis);
      variant.axes.push_back({axis, stored_extent(weights, name, 4, 1, 1),
                              stored_extent(weights, name, 4, 3, spec.head_size() / 6 * 2L)});
    }
  }
  return variant;
}

std::vector<TensorLayout> state_dict_layout(const Spec& spec, const Variant& variant) {
  const int64_t width = spec.d_model;
  const int64_t stem = spec.stem == Stem::kConv ? width / 2 : spec.in_channels;
  const int64_t patch_pixels = int64_t{spec.patch_size} * spec.patch_size;
  const int64_t positions = int64_t{spec.n_window} * spec.tokens();
  LayoutBuilder builder(spec);
  for (int index = 0; index < stem_convolutions(spec); ++index) {
    builder.layer(stem_convolution_name(index, variant),
                  {stem, index == 0 ? spec.in_channels : stem, kStemKernel, kStemKernel});
    if (variant.stem_norms) builder.layer(stem_norm_name(index), {stem});
  }
  builder.layer("patch.x_embedder", {width, stem * patch_pixels});
  if (spec.has_position_table()) builder.tensor("patch.positions", {spec.patches(), width});
  builder.tensor("registers", {1, width});
  builder.tensor("action_emb.weight", {spec.action_dim > 0 ? 1 : variant.actions, width});
  if (spec.action_dim > 0) {
    builder.tensor("action_vector.low", {spec.action_dim});
    builder.tensor("action_vector.high", {spec.action_dim});
    builder.layer("action_vector.embed", {width, spec.action_dim});
    builder.layer("action_vector.mix", {width, width});
    builder.layer("action_vector.out", {width, width});
  }
  builder.tensor("time_emb.pe", {spec.time_steps, width});
  builder.layer("time_emb_mixer", {width, width});
  if (spec.stores_rotation() && spec.rope_type != RopeType::kVid) {
    builder.tensor("rope_seq.sins", {1, positions, 1, spec.head_size()});
    builder.tensor("rope_seq.coss", {1, positions, 1, spec.head_size()});
  }
  for (const auto& [axis, rows, run] : variant.axes) {
    builder.tensor(fmt::format("rope_seq.sins_{}", axis), {1, rows, 1, run});
    builder.tensor(fmt::format("rope_seq.coss_{}", axis), {1, rows, 1, run});
    builder.tensor(fmt::format("rope_seq.pos_{}", axis), {positions}, true);
  }
  for (int block = 0; block < spec.n_blocks; ++block) builder.block(block);
  builder.norm("norm", width);
  builder.layer("modulation.1", {2 * width, width});
  builder.layer("unpatch.unpatch", {spec.in_channels * patch_pixels, width});
  if (spec.reward_head) {
    builder.layer("reward_head", {2, width});
    builder.tensor("reward_head.moments", {2});
  }
  return builder.finish();
}

std::vector<LayerLayout> int4_layers(const Spec& spec) {
  const int64_t width = spec.d_model;
  std::vector<LayerLayout> layers;
  for (int block = 0; block < spec.n_blocks; ++block) {
    const std::string prefix = block_prefix(block);
    const std::string attention = prefix + "selfattn.", retention = prefix + "retention.";
    if (spec.retains(block)) {
      layers.push_back({retention + "QKVG_decay",
                        width,
                        {retention + "QKVG.weight", retention + "decay.weight"}});
      layers.push_back({retention + "O", width});
    } else if (spec.generation == Generation::kDit) {
      layers.push_back({attention + "QKV", width});
      layers.push_back({attention + "O", width});
    } else {
      layers.push_back(
          {attention + "QKV", width, {attention + "W_Q", attention + "W_K", attention + "W_V"}});
      layers.push_back({attention + "O", width, {attention + "W_O"}});
    }
    layers.push_back({prefix + "geglu.up_proj", width});
    layers.push_back(
        {.name = prefix + "geglu.up_gate", .inputs = width, .partner = layers.back().name});
    layers.push_back({prefix + "geglu.down", 4 * width});
  }
  return layers;
}

}  // namespace worldgen::toy_wm
