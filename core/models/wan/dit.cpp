#include "core/models/wan/dit.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "core/models/common/rope.h"
#include "core/models/wan/weights.h"

namespace worldgen::wan {
namespace {

// A head's pairs turn with time, then with the row, then with the column.
Rope rope_of(int rows, int columns) {
  constexpr int kSpaceFeatures = 42;
  constexpr double kBase = 10'000;
  const std::vector<double> space = sinusoid_frequencies(kSpaceFeatures, kBase);
  Rope rope;
  rope.frame_angles = sinusoid_frequencies(kHeadSize - 2 * kSpaceFeatures, kBase);
  for (int token = 0; token < rows * columns; ++token) {
    rope.token_angles.resize(rope.token_angles.size() + rope.frame_angles.size());
    for (const int place : {token / columns, token % columns}) {
      for (const double frequency : space) rope.token_angles.push_back(place * frequency);
    }
  }
  rope.frame_angles.resize(kHeadSize / 2);
  return rope;
}

}  // namespace

Dit DitBuilder::build() && {
  const FrameShape latent = spec_.latent();
  const int tokens = latent.height / kPatch * (latent.width / kPatch);
  network_.rings = {{.window = spec_.local_attn_size,
                     .sinks = spec_.sink_size,
                     .sinks_follow = spec_.use_infinite_attention},
                    {.window = 1}};
  network_.ropes = {rope_of(latent.height / kPatch, latent.width / kPatch)};
  for (int block = 0; block < shape_.num_layers; ++block) {
    add_layer(block_prefix(block) + "self_attn.", kFrameRing, 0, tokens);
  }
  for (int block = 0; block < shape_.num_layers; ++block) {
    add_layer(block_prefix(block) + "cross_attn.", kContextRing, kNoRope, shape_.context_rows);
  }
  add_context();

  const BufferId sample = network_.add_buffer({latent.height, latent.width, latent.channels, true});
  residual_ = network_.add_buffer({tokens, 1, shape_.dim, fp32_residual_});
  queries_ = network_.add_buffer({tokens, 1, shape_.dim});
  attended_ = network_.add_buffer({tokens, 1, shape_.dim});
  hidden_ = network_.add_buffer({tokens, 1, shape_.ffn_dim});
  const size_t first = network_.operations.size();
  std::vector<Port> ports;
  add_embedding(add_input(sample, ports));
  for (int block = 0; block < shape_.num_layers; ++block) add_block(block);
  for (Program program : {add_output(first, sample), cache_program(first, cache_end_, sample)}) {
    program.inputs.insert(program.inputs.end(), ports.begin(), ports.end());
    network_.programs.push_back(std::move(program));
  }
  add_other_programs();
  network_.adaln_width = adaln_.width() + static_cast<int>(constants_.size());
  return {std::move(network_), std::move(constants_)};
}

int DitBuilder::add_constant(const std::vector<float>& values) {
  constants_.insert(constants_.end(), values.begin(), values.end());
  return adaln_.width() + static_cast<int>(constants_.size() - values.size());
}

void DitBuilder::add_cached(ProjectQkv projection) {
  network_.add(std::move(projection));
  cache_end_ = network_.operations.size();
}

std::vector<float> DitBuilder::biases(const std::string& prefix,
                                      std::initializer_list<const char*> names) const {
  std::vector<float> all;
  for (const char* name : names) {
    const std::vector<float> bias = floats(prefix + name + ".bias");
    all.insert(all.end(), bias.begin(), bias.end());
  }
  return all;
}

Dense DitBuilder::plain(const std::string& name) const {
  return {
      .weight = weights_.at(name + ".weight"), .bias = floats(name + ".bias"), .in_place = true};
}

Dense DitBuilder::stored(const std::string& name, std::vector<float> bias) const {
  Dense layer = read_layer(layers_, weights_, name, std::move(bias));
  layer.in_place = true;
  return layer;
}

AdaLn DitBuilder::layer_norm(int block, AdaLnLayout::Part scale, AdaLnLayout::Part shift) const {
  return {NormKind::kLayer, kEpsilon, adaln_.of(block, scale), adaln_.of(block, shift)};
}

void DitBuilder::add_layer(const std::string& prefix, int ring, int rope, int tokens) {
  const auto norm = [&](const char* name) {
    return HeadNorm{NormKind::kRms, kEpsilon, floats(prefix + name),
                    std::vector<float>(shape_.dim)};
  };
  network_.add_layer({.ring = ring,
                      .rope = rope,
                      .tokens = tokens,
                      .heads = shape_.dim / kHeadSize,
                      .head_size = kHeadSize,
                      .query_norm = norm("norm_q.weight"),
                      .key_norm = norm("norm_k.weight"),
                      .logit_scale = 1 / std::sqrt(static_cast<float>(kHeadSize)),
                      .norm_across_heads = true});
}

// The rows of zeros after the text are attended to as well.
std::pair<BufferId, AdaLn> DitBuilder::add_context_projection(BufferId input) {
  const BufferId hidden = network_.add_buffer({kTextRows, 1, shape_.dim});
  const BufferId context = network_.add_buffer({kTextRows, 1, shape_.dim, true});
  const AdaLn as_it_is = {NormKind::kNone, 0, adaln_.ones(), adaln_.zeros()};
  network_.add(GatedLinear{
      input, hidden, as_it_is, {}, plain("text_embedding.0"), std::nullopt, Activation::kGelu});
  network_.add(GatedLinear{hidden, context, as_it_is, plain("text_embedding.2"), {}});
  return {context, as_it_is};
}

void DitBuilder::add_context() {
  const BufferId input = network_.add_buffer({shape_.context_rows, 1, shape_.text_dim, true});
  const auto [context, norm] = add_context_projection(input);
  for (int block = 0; block < shape_.num_layers; ++block) {
    const std::string prefix = block_prefix(block) + "cross_attn.";
    Dense dense = plain(prefix + "k");
    dense.more_rows = {weights_.at(prefix + "v.weight")};
    dense.bias = biases(prefix, {"k", "v"});
    network_.add(ProjectQkv{context, context, norm, std::move(dense), shape_.num_layers + block, 0,
                            Projection::kKeysAndValues});
  }
  network_.programs.push_back({"context", 0, network_.operations.size(), {{kContextInput, input}}});
}

void DitBuilder::add_embedding(BufferId input) {
  // Stored as [width, channel, 1, y, x], and wanted as [width, (y, x, channel)].
  Tensor matrix({shape_.dim, kPatch * kPatch * shape_.in_dim},
                transposed(weights_.at("patch_embedding.weight"), shape_.in_dim, kPatch * kPatch));
  network_.add(PatchEmbed{input,
                          residual_,
                          std::nullopt,
                          kPatch,
                          {std::move(matrix), floats("patch_embedding.bias")},
                          {}});
}

void DitBuilder::add_block(int block) {
  using enum AdaLnLayout::Part;
  const std::string prefix = block_prefix(block), own = prefix + "self_attn.";
  const int cross = shape_.num_layers + block;
  add_cached(ProjectQkv{residual_, queries_, layer_norm(block, kScale, kShift),
                        stored(own + "qkv", biases(own, {"q", "k", "v"})), block});
  network_.add(Attend{queries_, attended_, block});
  network_.add(ResidualLinear{attended_, residual_, stored(own + "o"), adaln_.of(block, kGate)});

  network_.add(ProjectQkv{residual_, queries_, layer_norm(block, kCrossScale, kCrossShift),
                          stored(prefix + "cross_attn.q"), cross, 0, Projection::kQueries});
  network_.add(Attend{queries_, attended_, cross});
  network_.add(
      ResidualLinear{attended_, residual_, stored(prefix + "cross_attn.o"), adaln_.ones()});
  add_after_cross_attention(block);

  network_.add(GatedLinear{residual_,
                           hidden_,
                           layer_norm(block, kMlpScale, kMlpShift),
                           {},
                           stored(prefix + "ffn.0"),
                           std::nullopt,
                           Activation::kGelu});
  network_.add(
      ResidualLinear{hidden_, residual_, stored(prefix + "ffn.2"), adaln_.of(block, kMlpGate)});
}

Program DitBuilder::add_output(size_t first, BufferId sample) {
  const BufferShape latent = network_.buffer(sample);
  const BufferId velocity = network_.add_buffer(latent);
  const AdaLn norm = {NormKind::kLayer, kEpsilon, adaln_.output_scale(), adaln_.output_shift()};
  network_.add(Unpatch{residual_, velocity, norm, kPatch, plain("head.head")});

  SamplerStep sampler{velocity, sample};
  Program program = denoise_program(first, network_.operations.size() + 1, sample);
  const auto fresh_draws = static_cast<int>(
      std::max(spec_.denoising_step_list.size(), spec_.denoising_step_list_first_chunk.size()) - 1);
  if (fresh_draws > 0) {
    sampler.noise =
        network_.add_buffer({fresh_draws * latent.height, latent.width, latent.channels, true});
    program.inputs.push_back(
        {kNoiseInput, *sampler.noise, true, static_cast<uint32_t>(latent.size())});
  }
  network_.add(sampler);
  return program;
}

}  // namespace worldgen::wan
