#include "core/toy_wm/model.h"

#include <fmt/format.h>

#include <utility>

#include "core/error.h"
#include "core/toy_wm/conditioning.h"
#include "core/toy_wm/layout.h"
#include "core/toy_wm/rotation.h"

namespace worldgen::toy_wm {
namespace {

// A checked state dict, with both generations' layouts normalised to those of the operations.
class StateDict {
 public:
  StateDict(const Spec& spec, const TensorMap& weights) : spec_(spec), weights_(weights) {}

  const Tensor& tensor(const std::string& name) const { return weights_.at(name); }
  std::vector<float> floats(const std::string& name) const { return tensor(name).floats(); }

  Dense dense(const std::string& name) const {
    return {tensor(name + ".weight"), floats(name + ".bias")};
  }

  // Inputs stored as (channel, y, x) become (y, x, channel).
  Dense channels_last(const std::string& name, int side) const {
    const Tensor& weight = tensor(name + ".weight");
    const int64_t outputs = weight.shape().front();
    const int64_t inputs = element_count(weight.shape()) / outputs;
    const size_t pixels = static_cast<size_t>(side) * static_cast<size_t>(side);
    return {{{outputs, inputs}, transposed(weight, static_cast<size_t>(inputs) / pixels, pixels)},
            floats(name + ".bias")};
  }

  HeadNorm norm(const std::string& name) const {
    if (spec_.generation == Generation::kDitDforce) {
      return {NormKind::kLayer, 1e-5F, floats(name + ".weight"), floats(name + ".bias")};
    }
    const Tensor& weight = tensor(name + ".w");
    return {NormKind::kRms, 1e-6F, weight.floats(), std::vector<float>(weight.size())};
  }

  Dense qkv(const std::string& block) const {
    if (spec_.generation == Generation::kDit) return dense(block + "selfattn.QKV");
    std::vector<float> weight;
    std::vector<float> bias;
    for (const char* part : {"Q", "K", "V"}) {
      const std::vector<float> rows = transposed(tensor(block + "selfattn.W_" + part), width(),
                                                 static_cast<size_t>(spec_.head_size()));
      weight.insert(weight.end(), rows.begin(), rows.end());
      const std::vector<float> offsets = floats(block + "selfattn.b_" + part);
      bias.insert(bias.end(), offsets.begin(), offsets.end());
    }
    return {{{3L * spec_.d_model, spec_.d_model}, std::move(weight)}, std::move(bias)};
  }

  Dense attention_output(const std::string& block) const {
    if (spec_.generation == Generation::kDit) return dense(block + "selfattn.O");
    return {{{spec_.d_model, spec_.d_model},
             transposed(tensor(block + "selfattn.W_O"), width(), width())},
            floats(block + "selfattn.b_O")};
  }

 private:
  size_t width() const { return static_cast<size_t>(spec_.d_model); }

  const Spec& spec_;
  const TensorMap& weights_;
};

class ToyWorldModel final : public Model {
 public:
  ToyWorldModel(const Spec& spec, const Variant& variant, const TensorMap& weights, int window)
      : spec_(spec),
        conditioning_(weights.at("time_emb.pe"), StateDict(spec, weights).dense("time_emb_mixer"),
                      weights.at("action_emb.weight")) {
    const StateDict state(spec, weights);
    program_.tokens = spec.tokens();
    program_.heads = spec.n_heads;
    program_.head_size = spec.head_size();
    program_.rings = {{.window = window}};
    program_.rotation = read_rotation(spec, variant, weights, window);
    program_.actions = variant.actions;

    const BufferShape frame{spec.height, spec.width, spec.in_channels, true};
    program_.sample = add_buffer(frame);
    program_.velocity = add_buffer(frame);
    const TokenBuffers tokens{add_buffer({spec.tokens(), 1, spec.d_model, true}),
                              add_buffer({spec.tokens(), 1, spec.d_model}),
                              add_buffer({spec.tokens(), 1, spec.d_model}),
                              add_buffer({spec.tokens(), 1, 4 * spec.d_model})};
    add_stem(state, variant, tokens.residual);
    for (int block = 0; block < spec.n_blocks; ++block) add_block(state, block, tokens);
    const int modulation = conditioning_.add_projection(state.dense("modulation.1"));
    add(Unpatch{tokens.residual, program_.velocity, modulated(state.norm("norm"), modulation),
                spec.patch_size, state.dense("unpatch.unpatch")});
    program_.modulation_width = conditioning_.width();
  }

  const Program& program() const override { return program_; }

  FrameShape frame_shape() const override { return {spec_.height, spec_.width, spec_.in_channels}; }

  Schedule generation_schedule(int steps, Commit commit) const override {
    const std::vector<float> levels = noise_levels(steps);
    Schedule schedule;
    for (size_t i = 0; i + 1 < levels.size(); ++i) {
      schedule.passes.push_back({.modulation = conditioning_.table(time_index(spec_, levels[i])),
                                 .step_size = levels[i] - levels[i + 1]});
    }
    if (commit == Commit::kClean) schedule.passes.push_back(clean_pass());
    return schedule;
  }

  Schedule prompt_schedule() const override { return {{clean_pass()}}; }

 private:
  struct TokenBuffers {
    BufferId residual, queries, attended, hidden;
  };

  Pass clean_pass() const { return {.modulation = conditioning_.table(0), .cache_only = true}; }

  BufferId add_buffer(BufferShape shape) {
    program_.buffers.push_back(shape);
    return static_cast<BufferId>(program_.buffers.size()) - 1;
  }

  void add(Operation operation) { program_.operations.push_back(std::move(operation)); }

  // The modulation row has the shift at `offset`, and then the scale.
  ModulatedNorm modulated(HeadNorm learned, int offset) {
    const ModulatedNorm norm{.kind = learned.kind,
                             .epsilon = learned.epsilon,
                             .scale = offset + spec_.d_model,
                             .shift = offset};
    conditioning_.fold(norm, std::move(learned.weight), std::move(learned.bias));
    return norm;
  }

  void add_stem(const StateDict& state, const Variant& variant, BufferId tokens) {
    BufferId image = program_.sample;
    std::optional<GroupNorm> norm;  // of `image`; applied by the operation that reads it
    for (const int index : {0, 1}) {
      const BufferId output = add_buffer({spec_.height, spec_.width, spec_.d_model / 2});
      add(Convolution{image, output, norm, kStemKernel,
                      state.channels_last(stem_convolution_name(index, variant), kStemKernel)});
      image = output;
      if (variant.stem_norms) {
        const std::string name = stem_norm_name(index);
        norm = {kStemGroups, 1e-5F, state.floats(name + ".weight"), state.floats(name + ".bias")};
      }
    }
    add(PatchEmbed{image, tokens, norm, spec_.patch_size,
                   state.channels_last("patch.x_embedder", spec_.patch_size),
                   state.floats("registers")});
  }

  void add_block(const StateDict& state, int layer, const TokenBuffers& tokens) {
    const std::string block = block_prefix(layer);
    program_.layers.push_back({.query_norm = state.norm(block + head_norm_name(spec_, false)),
                               .key_norm = state.norm(block + head_norm_name(spec_, true)),
                               .norm_first = norms_before_rotation(spec_)});
    // Each half of the block has a shift, a scale and a gate.
    const int width = spec_.d_model;
    const int attention = conditioning_.add_projection(state.dense(block + "modulation.1"));
    const int mlp = attention + 3 * width;

    add(ProjectQkv{tokens.residual, tokens.queries,
                   modulated(state.norm(block + "norm1"), attention), state.qkv(block), layer});
    program_.cache_operations = program_.operations.size();
    add(Attend{tokens.queries, tokens.attended, layer});
    add(ResidualLinear{tokens.attended, tokens.residual, state.attention_output(block),
                       attention + 2 * width});
    add(GatedLinear{tokens.residual, tokens.hidden, modulated(state.norm(block + "norm2"), mlp),
                    state.dense(block + "geglu.up_proj"), state.dense(block + "geglu.up_gate")});
    add(ResidualLinear{tokens.hidden, tokens.residual, state.dense(block + "geglu.down"),
                       mlp + 2 * width});
  }

  Spec spec_;
  Conditioning conditioning_;
  Program program_;
};

}  // namespace

std::shared_ptr<const Model> build_model(const Spec& spec, const TensorMap& weights,
                                         std::optional<int> window) {
  validate(spec);
  if (window && (*window < 1 || *window > spec.n_window)) {
    throw InputError(
        fmt::format("the window is {}; for this model it must be 1 to {}", *window, spec.n_window));
  }
  const TensorMap used = without_unused_tensors(weights);
  const Variant variant = find_variant(spec, used);
  check_state_dict(state_dict_layout(spec, variant), used);
  if (variant.stem_norms && spec.d_model / 2 % kStemGroups != 0) {
    throw InputError(fmt::format("the stem has group norms, so d_model ({}) must divide by {}",
                                 spec.d_model, 2 * kStemGroups));
  }
  return std::make_shared<ToyWorldModel>(spec, variant, used, window.value_or(spec.n_window));
}

TensorMap without_unused_tensors(TensorMap weights) {
  std::erase_if(weights, [](const auto& entry) {
    const std::string& name = entry.first;
    return name == "mask" || name.ends_with(".IGNORE") ||
           (name.starts_with("blocks.") && name.find(".selfattn.rope.") != std::string::npos);
  });
  return weights;
}

}  // namespace worldgen::toy_wm
