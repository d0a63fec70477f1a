#include "core/models/toy_wm/model.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "core/base/error.h"
#include "core/models/common/retention.h"
#include "core/models/toy_wm/conditioning.h"
#include "core/models/toy_wm/layout.h"
#include "core/models/toy_wm/positions.h"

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
    return {NormKind::kRms, kRmsEpsilon, weight.floats(), std::vector<float>(weight.size())};
  }

  HeadNorm head_norm(const std::string& block, bool of_keys) const {
    HeadNorm result = norm(block + head_norm_name(spec_, of_keys));
    result.weight = reordered(result.weight, head_order(spec_), 1, 1);
    result.bias = reordered(result.bias, head_order(spec_), 1, 1);
    return result;
  }

  // These four may be in int4.
  Dense block_layer(const std::string& name) const {
    return read_layer(layers_, weights_, name, floats(name + ".bias"));
  }

  Dense qkv(const std::string& block) const {
    const std::string prefix = block + "selfattn.";
    const auto in_order = [&](const std::vector<float>& values, size_t row_size) {
      const size_t heads = 2 * static_cast<size_t>(spec_.n_heads);  // of q and k
      return reordered(values, head_order(spec_), heads, row_size);
    };
    const bool fused = spec_.generation == Generation::kDit;
    const std::vector<float> bias =
        fused ? floats(prefix + "QKV.bias") : joined(prefix, {"b_Q", "b_K", "b_V"});
    return read_layer(layers_, weights_, prefix + "QKV", in_order(bias, 1), [&] {
      Tensor weight = fused ? tensor(prefix + "QKV.weight") : fused_projections(prefix);
      if (spec_.rope_type != RopeType::kNeox) return weight;
      return Tensor(weight.shape(), in_order(weight.floats(), width()));
    });
  }

  // All that Retain reads, as one layer.
  Dense retention_inputs(const std::string& block) const {
    const std::string prefix = block + "retention.";
    return read_layer(layers_, weights_, prefix + "QKVG_decay",
                      joined(prefix, {"QKVG.bias", "decay.bias"}), [&] {
                        return Tensor({4L * spec_.d_model + spec_.n_heads, spec_.d_model},
                                      joined(prefix, {"QKVG.weight", "decay.weight"}));
                      });
  }

  ActionRange action_range() const {
    ActionRange range{floats("action_vector.low"), floats("action_vector.high")};
    for (int i = 0; i < range.size(); ++i) {
      if (range.low[i] < range.high[i] && std::isfinite(range.high[i] - range.low[i])) continue;
      throw InputError(fmt::format("action_vector.low[{}] is {}, and must be below its high, {}", i,
                                   range.low[i], range.high[i]));
    }
    return range;
  }

  // It was trained on rewards less their mean and over their deviation, which this undoes.
  Dense reward_head() const {
    const std::vector<float> moments = floats("reward_head.moments");
    std::vector<float> weight = floats("reward_head.weight"), bias = floats("reward_head.bias");
    for (float& value : std::span(weight).first(width())) value *= moments[1];
    bias[0] = moments[0] + moments[1] * bias[0];
    return {{{2, spec_.d_model}, std::move(weight)}, std::move(bias)};
  }

  Dense attention_output(const std::string& block) const {
    const std::string prefix = block + "selfattn.";
    if (spec_.generation == Generation::kDit) return block_layer(prefix + "O");
    return read_layer(layers_, weights_, prefix + "O", floats(prefix + "b_O"), [&] {
      return Tensor({spec_.d_model, spec_.d_model},
                    transposed(tensor(prefix + "W_O"), width(), width()));
    });
  }

 private:
  size_t width() const { return static_cast<size_t>(spec_.d_model); }

  std::vector<float> joined(const std::string& prefix,
                            std::initializer_list<const char*> names) const {
    std::vector<float> values;
    for (const char* name : names) {
      const std::vector<float> more = floats(prefix + name);
      values.insert(values.end(), more.begin(), more.end());
    }
    return values;
  }

  // Each is stored as [heads, width, head_size].
  Tensor fused_projections(const std::string& prefix) const {
    const Shape shape = {3L * spec_.d_model, spec_.d_model};
    const Tensor stored(shape, joined(prefix, {"W_Q", "W_K", "W_V"}));
    return {shape, transposed(stored, width(), static_cast<size_t>(spec_.head_size()))};
  }

  const Spec& spec_;
  const TensorMap& weights_;
  std::vector<LayerLayout> layers_ = int4_layers(spec_);
};

class ToyWorldModel final : public Model {
 public:
  ToyWorldModel(const Spec& spec, const Variant& variant, const TensorMap& weights, int window)
      : spec_(spec),
        conditioning_(weights.at("time_emb.pe"), StateDict(spec, weights).dense("time_emb_mixer"),
                      weights.at("action_emb.weight")) {
    const StateDict state(spec, weights);
    network_.rings = {{.window = window, .sinks = spec.sink_frames}};
    network_.ropes = {read_rope(spec, variant, weights, window)};
    network_.actions = spec.action_dim > 0 ? 1 : variant.actions;

    const BufferShape frame{spec.height, spec.width, spec.in_channels, true};
    const BufferId sample = network_.add_buffer(frame), velocity = network_.add_buffer(frame);
    TokenBuffers tokens{network_.add_buffer({spec.tokens(), 1, spec.d_model, true}),
                        network_.add_buffer({spec.tokens(), 1, spec.d_model}),
                        network_.add_buffer({spec.tokens(), 1, spec.d_model}),
                        network_.add_buffer({spec.tokens(), 1, 4 * spec.d_model})};
    if (!spec.retention_layers.empty()) {
      tokens.to_retain = network_.add_buffer({spec.tokens(), 1, 4 * spec.d_model + spec.n_heads});
      network_.add_tensor(
          retention_state(std::ssize(spec.retention_layers), spec.n_heads, spec.head_size()));
    }
    if (spec.action_dim > 0) add_action_embedding(state);
    const size_t first = network_.operations.size();
    add(Elementwise{sample, sample, Function::kClamp});  // only before a cache pass
    add_stem(state, variant, sample, tokens.residual);
    if (spec.action_dim > 0) add_action_fusion(state, tokens);
    for (int block = 0; block < spec.n_blocks; ++block) add_block(state, block, tokens);
    const int adaln = conditioning_.add_projection(state.dense("modulation.1"));
    const AdaLn norm = modulated(state.norm("norm"), adaln);
    std::optional<BufferId> outcome;
    if (spec.reward_head) {
      outcome = network_.add_buffer({spec.tokens(), 1, 2, true});
      add(GatedLinear{tokens.residual, *outcome, norm, state.reward_head(), {}});
    }
    add(Unpatch{tokens.residual, velocity, norm, spec.patch_size, state.dense("unpatch.unpatch")});
    add(SamplerStep{velocity, sample});
    network_.programs.push_back(denoise_program(first + 1, network_.operations.size(), sample));
    if (outcome) network_.programs.back().outputs.push_back({kOutcomeOutput, *outcome});
    network_.programs.push_back(cache_program(first, cache_end_, sample));
    network_.adaln_width = conditioning_.width();
  }

  const Network& network() const override { return network_; }

  const ActionRange* action_range() const override { return range_.empty() ? nullptr : &range_; }

  int prefix_frames() const override { return spec_.prefix_frames; }

  Schedule generation_schedule(int steps, Commit commit) const override {
    const std::vector<float> levels = noise_levels(steps);
    Schedule schedule = opening();
    for (size_t i = 0; i + 1 < levels.size(); ++i) {
      Pass pass = {.program = "denoise",
                   .adaln = conditioning_.table(time_index(spec_, levels[i])),
                   .step_size = levels[i] - levels[i + 1]};
      if (spec_.prediction == Prediction::kFrame) {  // the velocity is (frame − sample) / level
        pass.step_size /= levels[i];
        pass.sample_weight = levels[i + 1] / levels[i];
      }
      schedule.passes.push_back(std::move(pass));
    }
    if (commit == Commit::kClean) schedule.passes.push_back(clean_pass());
    return schedule;
  }

  Schedule prompt_schedule() const override {
    Schedule schedule = opening();
    schedule.passes.push_back(clean_pass());
    return schedule;
  }

 private:
  struct TokenBuffers {
    BufferId residual, queries, attended, hidden;
    BufferId to_retain = 0;
  };

  Schedule opening() const {
    return range_.empty() ? Schedule() : Schedule{{{"condition", conditioning_.table(0)}}};
  }

  Pass clean_pass() const { return {"cache", conditioning_.table(0)}; }

  void add(Operation operation) { network_.add(std::move(operation)); }

  // The adaLN row has the shift at `offset`, and then the scale.
  AdaLn modulated(HeadNorm learned, int offset) {
    const AdaLn norm{.kind = learned.kind,
                     .epsilon = learned.epsilon,
                     .scale = offset + spec_.d_model,
                     .shift = offset};
    conditioning_.fold(norm, std::move(learned.weight), std::move(learned.bias));
    return norm;
  }

  AdaLn plain(NormKind kind) const { return {kind, kRmsEpsilon, ones_, zeros_}; }

  // adaLN is tabulated by action id, so a vector joins the tokens instead, after the stem.
  void add_action_embedding(const StateDict& state) {
    range_ = state.action_range();
    ones_ = conditioning_.add_constant(1, std::max(spec_.d_model, kMaxActionDim));
    zeros_ = conditioning_.add_constant(0, std::max(spec_.d_model, kMaxActionDim));
    const BufferId vector = network_.add_buffer({1, 1, spec_.action_dim, true});
    embedded_action_ = network_.add_buffer({1, 1, spec_.d_model, true});
    add(GatedLinear{
        vector, embedded_action_, plain(NormKind::kNone), state.dense("action_vector.embed"), {}});
    network_.programs.push_back({"condition", 0, 1, {{kControlsInput, vector}}});
  }

  void add_action_fusion(const StateDict& state, const TokenBuffers& tokens) {
    add(GatedLinear{tokens.residual,
                    tokens.attended,
                    plain(NormKind::kRms),
                    {},
                    state.dense("action_vector.mix"),
                    embedded_action_});
    add(ResidualLinear{tokens.attended, tokens.residual, state.dense("action_vector.out"), ones_});
  }

  void add_stem(const StateDict& state, const Variant& variant, BufferId image, BufferId tokens) {
    std::optional<GroupNorm> norm;  // of `image`; applied by the operation that reads it
    for (int index = 0; index < stem_convolutions(spec_); ++index) {
      const BufferId output = network_.add_buffer({spec_.height, spec_.width, spec_.d_model / 2});
      add(Convolution{image, output, norm, kStemKernel,
                      state.channels_last(stem_convolution_name(index, variant), kStemKernel)});
      image = output;
      if (variant.stem_norms) {
        const std::string name = stem_norm_name(index);
        norm = {kStemGroups, 1e-5F, state.floats(name + ".weight"), state.floats(name + ".bias")};
      }
    }
    add(PatchEmbed{
        image, tokens, norm, spec_.patch_size,
        state.channels_last("patch.x_embedder", spec_.patch_size), state.floats("registers"),
        spec_.has_position_table() ? state.floats("patch.positions") : std::vector<float>()});
  }

  // These two return the layer that ends their half of a block.
  Dense add_attention(const StateDict& state, const std::string& block, const AdaLn& norm,
                      const TokenBuffers& tokens) {
    const int layer = network_.add_layer(
        {.tokens = spec_.tokens(), .heads = spec_.n_heads, .head_size = spec_.head_size()});
    Attention& added = network_.layers.back();
    added.query_norm = state.head_norm(block, false);
    added.key_norm = state.head_norm(block, true);
    added.norm_first = norms_before_rope(spec_);
    if (spec_.scale_logits)
      added.logit_scale = 1 / std::sqrt(static_cast<float>(spec_.head_size()));
    if (spec_.rope_type == RopeType::kAlibi) added.slopes = alibi_slopes(spec_.n_heads);
    add(ProjectQkv{tokens.residual, tokens.queries, norm, state.qkv(block), layer});
    cache_end_ = network_.operations.size();
    add(Attend{tokens.queries, tokens.attended, layer});
    return state.attention_output(block);
  }

  Dense add_retention(const StateDict& state, const std::string& block, const AdaLn& norm,
                      const TokenBuffers& tokens) {
    add(GatedLinear{tokens.residual, tokens.to_retain, norm, state.retention_inputs(block), {}});
    add(Retain{tokens.to_retain, tokens.attended, 0, retention_layers_++, spec_.n_heads,
               spec_.head_size(), spec_.retention_mask, kDecayDivisor, kRetentionEpsilon});
    cache_end_ = network_.operations.size();
    return state.block_layer(block + "retention.O");
  }

  void add_block(const StateDict& state, int layer, const TokenBuffers& tokens) {
    const std::string block = block_prefix(layer);
    const auto add_hidden = [&](const AdaLn& norm) {
      add(GatedLinear{tokens.residual, tokens.hidden, norm,
                      state.block_layer(block + "geglu.up_proj"),
                      state.block_layer(block + "geglu.up_gate")});
    };
    // Each half has a shift, a scale and a gate, but a parallel block's MLP has only its gate.
    const int width = spec_.d_model;
    const bool parallel = spec_.block == Block::kParallel;
    const int first = conditioning_.add_projection(state.dense(block + "modulation.1"));
    const int mlp = first + 3 * width;
    const AdaLn norm = modulated(state.norm(block + "norm1"), first);

    Dense output = spec_.retains(layer) ? add_retention(state, block, norm, tokens)
                                        : add_attention(state, block, norm, tokens);
    if (parallel) add_hidden(norm);
    add(ResidualLinear{tokens.attended, tokens.residual, std::move(output), first + 2 * width});
    if (!parallel) add_hidden(modulated(state.norm(block + "norm2"), mlp));
    add(ResidualLinear{tokens.hidden, tokens.residual, state.block_layer(block + "geglu.down"),
                       parallel ? mlp : mlp + 2 * width});
  }

  Spec spec_;
  Conditioning conditioning_;
  Network network_;
  size_t cache_end_ = 0;
  int retention_layers_ = 0;
  ActionRange range_;
  BufferId embedded_action_ = 0;
  int ones_ = 0, zeros_ = 0;  // in the adaLN row, if the action is a vector
};

}  // namespace

std::shared_ptr<const Model> build_model(const Spec& spec, const TensorMap& weights,
                                         std::optional<int> window) {
  validate(spec);
  if (window && (*window <= spec.sink_frames || *window > spec.n_window)) {
    throw InputError(fmt::format("the window is {}; for this model it must be {} to {}", *window,
                                 spec.sink_frames + 1, spec.n_window));
  }
  const TensorMap used = without_unused_tensors(weights);
  const Variant variant = find_variant(spec, used);
  check_state_dict(state_dict_layout(spec, variant), int4_layers(spec), used);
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
