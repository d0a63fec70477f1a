#include "core/models/matrix_game/dit.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/models/common/rope.h"
#include "core/models/matrix_game/weights.h"

namespace worldgen::matrix_game {
namespace {

// Only a head's first four pairs turn, and only with time.
Rope rope_over_time(int tokens) {
  Rope rope;
  rope.frame_angles = sinusoid_frequencies(8, 256);
  rope.frame_angles.resize(kActionHeadSize / 2);
  rope.token_angles.resize(tokens * rope.frame_angles.size());
  return rope;
}

// One layer that applies `each` to every reading of a row, whose readings are `stride` apart.
Dense for_each_reading(const Dense& each, size_t stride) {
  const size_t outputs = each.outputs(), width = kReadingsSeen * stride;
  std::vector<float> matrix(kReadingsSeen * outputs * width), bias;
  for (size_t row = 0; row < kReadingsSeen * outputs; ++row) {
    each.read_row(row % outputs, 0,
                  std::span(matrix).subspan(row * width + row / outputs * stride, each.inputs()));
    bias.push_back(each.bias[row % outputs]);
  }
  return {Tensor({std::ssize(bias), static_cast<int64_t>(width)}, std::move(matrix)), bias};
}

class Builder final : public wan::DitBuilder {
 public:
  Builder(const Spec& spec, const ModelShape& shape, const TensorMap& weights)
      : DitBuilder(spec, shape.dit, weights, int4_layers(spec, shape)),
        own_(shape),
        keys_(spec.keys),
        has_mouse_(spec.has_mouse),
        reading_size_(key_map_of(spec).size()) {
    fp32_residual_ = false;  // the original keeps it in bf16
    const int widest =
        std::max({shape.dit.dim, shape.dit.text_dim, shape.mouse_width,
                  kReadingsSeen * reading_size_, kReadingsSeen * shape.key_embedding});
    as_it_is_ = {NormKind::kNone, 0, add_constant(std::vector<float>(widest, 1)),
                 add_constant(std::vector<float>(widest))};
  }

 private:
  // An attention's queries and what they gather. All modules share these.
  struct Buffers {
    BufferId queries = 0, attended = 0;
    int rope = 0;
  };
  // What "condition" writes for one module.
  struct Module {
    int keyboard_layer = 0;
    BufferId mouse_addend = 0;
  };

  int tokens() const { return network_.buffer(residual_).rows(); }

  AdaLn learned_norm(const std::string& name) {
    return {NormKind::kLayer, kNormEpsilon, add_constant(floats(name + ".weight")),
            add_constant(floats(name + ".bias"))};
  }

  Dense unbiased(const std::string& name, int outputs) const {
    return stored(name, std::vector<float>(outputs));
  }

  std::pair<BufferId, AdaLn> add_context_projection(BufferId input) override {
    const BufferId hidden = network_.add_buffer({shape_.context_rows, 1, shape_.text_dim});
    const BufferId context = network_.add_buffer({shape_.context_rows, 1, shape_.dim, true});
    network_.add(GatedLinear{input,
                             hidden,
                             learned_norm("img_emb.proj.0"),
                             {},
                             plain("img_emb.proj.1"),
                             std::nullopt,
                             Activation::kExactGelu});
    network_.add(GatedLinear{hidden, context, as_it_is_, plain("img_emb.proj.3"), {}});
    return {context, learned_norm("img_emb.proj.4")};
  }

  // The condition leaves its first channels free for the sample.
  BufferId add_input(BufferId sample, std::vector<Port>& ports) override {
    BufferShape shape = network_.buffer(sample);
    shape.channels = kInputChannels;
    const BufferId joined = network_.add_buffer(shape);
    ports.push_back({kConditionInput, joined});
    network_.add(Elementwise{sample, joined});

    keyboard_ = add_buffers(own_.keyboard_width, 1);
    if (!has_mouse_) return joined;
    mouse_ = add_buffers(own_.mouse_width, tokens());
    mouse_features_ = network_.add_buffer({tokens(), 1, own_.mouse_width});
    return joined;
  }

  Buffers add_buffers(int width, int cached_tokens) {
    network_.ropes.push_back(rope_over_time(cached_tokens));
    return {network_.add_buffer({tokens(), 1, width}), network_.add_buffer({tokens(), 1, width}),
            static_cast<int>(network_.ropes.size()) - 1};
  }

  int add_layer_over_time(const Buffers& buffers, int cached_tokens) {
    const HeadNorm unit = {NormKind::kRms, wan::kEpsilon, std::vector<float>(kActionHeadSize, 1),
                           std::vector<float>(kActionHeadSize)};
    return network_.add_layer({.ring = kFrameRing,
                               .rope = buffers.rope,
                               .tokens = cached_tokens,
                               .heads = network_.buffer(buffers.queries).channels / kActionHeadSize,
                               .head_size = kActionHeadSize,
                               .query_norm = unit,
                               .key_norm = unit,
                               .logit_scale = 1 / std::sqrt(float{kActionHeadSize}),
                               .over_time = true});
  }

  void add_after_cross_attention(int block) override {
    if (std::ranges::count(own_.action_blocks, block) == 0) return;
    const std::string prefix = action_prefix(block);
    Module& module = modules_[block];
    if (has_mouse_) module.mouse_addend = add_mouse(prefix);
    const int layer = module.keyboard_layer = add_layer_over_time(keyboard_, 1);
    // Despite its name, this tensor is the keyboard's.
    network_.add(ProjectQkv{residual_, keyboard_.queries, as_it_is_,
                            unbiased(prefix + "mouse_attn_q", own_.keyboard_width), layer, 0,
                            Projection::kQueries});
    add_attention(keyboard_, layer, prefix + "proj_keyboard");
  }

  // The first layer reads a token and the mouse side by side. The mouse's share is an addend.
  BufferId add_mouse(const std::string& prefix) {
    const int width = own_.mouse_width;
    const Dense first = plain(prefix + "mouse_mlp.0");
    std::vector<float> matrix(static_cast<size_t>(width) * shape_.dim);
    for (size_t row = 0; row < first.bias.size(); ++row)
      first.read_row(row, 0, std::span(matrix).subspan(row * shape_.dim, shape_.dim));
    const BufferId addend = network_.add_buffer({1, 1, width, true}), hidden = mouse_.attended;
    network_.add(GatedLinear{residual_,
                             hidden,
                             as_it_is_,
                             {},
                             {Tensor({width, shape_.dim}, std::move(matrix)), first.bias},
                             addend,
                             Activation::kGelu});
    network_.add(Elementwise{mouse_features_, mouse_features_, Function::kZero});
    network_.add(
        ResidualLinear{hidden, mouse_features_, stored(prefix + "mouse_mlp.2"), as_it_is_.scale});

    const int layer = add_layer_over_time(mouse_, tokens());
    add_cached(ProjectQkv{mouse_features_, mouse_.queries, learned_norm(prefix + "mouse_mlp.3"),
                          unbiased(prefix + "t_qkv", 3 * width), layer});
    add_attention(mouse_, layer, prefix + "proj_mouse");
    return addend;
  }

  void add_attention(const Buffers& buffers, int layer, const std::string& projection) {
    network_.add(Attend{buffers.queries, buffers.attended, layer});
    network_.add(ResidualLinear{buffers.attended, residual_, unbiased(projection, shape_.dim),
                                adaln_.ones()});
  }

  Dense mouse_share(const std::string& prefix) const {
    const Dense first = plain(prefix + "mouse_mlp.0");
    const size_t count = first.bias.size() * kReadingsSeen;
    std::vector<float> matrix(count * reading_size_);
    for (size_t i = 0; i < count; ++i) {
      first.read_row(i / kReadingsSeen, shape_.dim + i % kReadingsSeen * 2,
                     std::span(matrix).subspan(i * reading_size_ + keys_, 2));
    }
    return {Tensor({first.outputs(), int64_t{kReadingsSeen} * reading_size_}, std::move(matrix)),
            std::vector<float>(first.bias.size())};
  }

  void add_other_programs() override {
    const size_t first = network_.operations.size();
    const BufferId readings = network_.add_buffer({1, 1, kReadingsSeen * reading_size_, true});
    const BufferShape row = {1, 1, kReadingsSeen * own_.key_embedding, true};
    const BufferId hidden = network_.add_buffer(row), embedded = network_.add_buffer(row);
    for (const auto& [block, module] : modules_) {
      const std::string prefix = action_prefix(block);
      if (has_mouse_)
        network_.add(
            GatedLinear{readings, module.mouse_addend, as_it_is_, mouse_share(prefix), {}});
      network_.add(
          GatedLinear{readings,
                      hidden,
                      as_it_is_,
                      {},
                      for_each_reading(plain(prefix + "keyboard_embed.0"), reading_size_)});
      network_.add(
          GatedLinear{hidden,
                      embedded,
                      as_it_is_,
                      for_each_reading(plain(prefix + "keyboard_embed.2"), own_.key_embedding),
                      {}});
      Dense keys_and_values = {.weight = weights_.at(prefix + "keyboard_attn_kv.weight"),
                               .bias = std::vector<float>(size_t{2} * own_.keyboard_width),
                               .in_place = true};
      network_.add(ProjectQkv{embedded, embedded, as_it_is_, std::move(keys_and_values),
                              module.keyboard_layer, 0, Projection::kKeysAndValues});
    }
    network_.programs.push_back(
        {"condition", first, network_.operations.size(), {{kControlsInput, readings}}});
  }

  const ModelShape& own_;
  int keys_;
  bool has_mouse_;
  int reading_size_;
  AdaLn as_it_is_;  // its scale is ones, for any row
  Buffers keyboard_, mouse_;
  BufferId mouse_features_ = 0;
  std::map<int, Module> modules_;  // by block
};

}  // namespace

wan::Dit build_dit(const Spec& spec, const ModelShape& shape, const TensorMap& weights) {
  return Builder(spec, shape, weights).build();
}

}  // namespace worldgen::matrix_game
