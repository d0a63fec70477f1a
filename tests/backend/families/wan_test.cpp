// Causal Wan on made-up weights: each operation against its reference, at shapes that the goldens
// lack, and the same bits in any batch.

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <deque>
#include <functional>

#include "core/cpu/low_rank.h"
#include "core/models/wan/model.h"
#include "core/models/wan/text_encoder.h"
#include "core/models/wan/vae.h"
#include "core/models/wan/weights.h"
#include "core/quantize/rounding.h"
#include "gpu/loader.h"
#include "tests/backend/checks.h"
#include "tests/backend/golden.h"

namespace worldgen::test {
namespace {

using ModelPointer = std::shared_ptr<const Model>;

constexpr Sampling kSampling = {3, 1, Commit::kClean};
constexpr wan::DitShape kSmall = {
    .dim = 256, .ffn_dim = 200, .num_layers = 2, .freq_dim = 32, .text_dim = 48};
constexpr wan::DitShape kPublishedWidths = {.num_layers = 2, .text_dim = 512};

wan::Spec spec_of(int width, int height) {
  return {.denoising_step_list = {1000, 600, 300},
          .denoising_step_list_first_chunk = {},
          .warp_denoising_step = true,
          .timestep_shift = 5,
          .num_frame_per_block = 3,
          .local_attn_size = 7,
          .sink_size = 2,
          .use_infinite_attention = true,
          .global_sink = true,
          .width = width,
          .height = height,
          .tiny_decoder = true};
}

// With a narrow tiny decoder, and no VAE.
TensorMap weights_of(const wan::DitShape& shape) {
  TensorMap narrow;
  for (const char* index : {"1", "8", "14", "20"}) {
    narrow[fmt::format("{}decoder.{}.weight", wan::kTinyPrefix, index)] =
        Tensor({8, 1, 1, 1}, Floats(8));
  }
  TensorMap weights = wan::formula_weights(wan::dit_layout(shape));
  weights.merge(wan::formula_weights(wan::tiny_decoder_layout(narrow)));
  weights.merge(wan::formula_weights(wan::text_encoder_layout({8, shape.text_dim, 1, 2, 32, 40})));
  return weights;
}

void check_transformer(const std::string& name, const ModelPointer& model,
                       const std::function<void(Network&)>& alter = {}) {
  SUBCASE(name.c_str()) {
    const auto network = std::make_shared<Network>(model->network());
    if (alter) alter(*network);
    const Schedule second_step = {
        {model->generation_schedule(kSampling.steps, kSampling.commit).passes.at(1)}};
    Scene scene(network, second_step);
    for (const int64_t frame : {0, 3, 1'000'001}) scene.add_world(frame, scene.sequences.size());
    check_operations(scene, "wan " + name);
    Scene context(network, model->text()->context);
    context.add_world(0, 1);
    check_operations(context, "wan " + name + " context");
    if (!options().cuda) return;  // the CPU has one way to run each operation
    Scene batches(network, second_step);
    check_operations_in_batches(batches, {2, 7});
  }
}

TEST_CASE("wan: the transformer's operations match their references") {
  const ModelPointer small = wan::build_model(spec_of(48, 16), weights_of(kSmall));
  check_transformer("small", small);
  check_transformer("longer ring", wan::build_model(spec_of(112, 112), weights_of(kSmall)));
  check_transformer("layer norms", small, [](Network& network) {
    for (Attention& layer : network.layers) layer.key_norm.kind = NormKind::kLayer;
  });
  check_transformer("heads of 64", small, [](Network& network) {
    network.ropes[0].token_angles.resize(network.ropes[0].token_angles.size() / 2);
    network.ropes[0].frame_angles.resize(32);
    for (Attention& layer : network.layers)
      std::tie(layer.heads, layer.head_size) = std::pair(4, 64);
  });
}

TEST_CASE("wan: the same at the published widths" * doctest::test_suite("cuda")) {
  wan::DitShape shape = kPublishedWidths;
  shape.num_layers = 1;
  const TensorMap weights = weights_of(shape);
  const ModelPointer model = wan::build_model(spec_of(48, 16), weights);
  check_transformer("published", model);
  cpu::ThreadPool pool(4);
  check_transformer("int4",
                    wan::build_model(spec_of(48, 16),
                                     quantize::round_weights(weights, model->network(), 64, pool)));
}

TEST_CASE("wan: the same with rows that are too wide for a warp's registers" *
          doctest::test_suite("cuda")) {
  wan::DitShape shape = kSmall;
  std::tie(shape.dim, shape.ffn_dim, shape.num_layers) = std::tuple(1792, 256, 1);
  check_transformer("wider", wan::build_model(spec_of(48, 16), weights_of(shape)));
}

TEST_CASE("wan: the text encoder's operations match their references") {
  for (const auto& [heads, head_size, tokens] :
       {std::tuple(3, 64, 150), {2, 80, 1}, {1, 200, 67}}) {
    const TensorMap weights =
        wan::formula_weights(wan::text_encoder_layout({8, 520, 1, heads, heads * head_size, 72}));
    const StreamingNetwork layer = wan::text_encoder_layer(weights, 0, tokens);
    Scene scene(std::make_shared<Network>(layer.network), layer.next);
    for (uint64_t seed = 0; seed < 2; ++seed) scene.add_world(0, seed);
    check_operations(scene, fmt::format("umt5, heads of {}", head_size));
  }
}

// `widths` are those of the four levels, from the largest picture.
void check_vae(const std::string& name, const std::array<int, 4>& widths, FrameShape display) {
  TensorMap sizes;
  const auto set = [&](const std::string& filter, int64_t width) {
    sizes[fmt::format("{}{}.weight", wan::kVaePrefix, filter)] = Tensor({width}, Floats(width));
  };
  set("encoder.conv1", widths[0]);
  set("decoder.conv1", widths[3]);
  for (int i = 0; i < 12; ++i) {
    set(fmt::format("encoder.downsamples.{}.residual.2", i), widths.at(i / 3));
    set(fmt::format("decoder.upsamples.{}.residual.2", i / 3 * 4 + i % 3), widths.at(3 - i / 3));
  }
  const TensorMap weights = wan::formula_weights(wan::vae_layout(sizes));
  const FrameShape latent = {display.height / 8, display.width / 8, wan::kLatentChannels};
  for (const StreamingNetwork& half :
       {wan::vae_encoder(display, weights), wan::vae_decoder(latent, weights)}) {
    Scene scene(std::make_shared<Network>(half.network), half.next);
    for (const int64_t frame : {0, 1}) scene.add_world(frame, frame);
    check_operations(scene, name + half.next.passes[0].program);
  }
}

TEST_CASE("wan: the VAE's operations match their references") {
  check_vae("wan ", {6, 12, 20, 20}, {16, 24, 3});
}

TEST_CASE("wan: the same with the widths that have a kernel of their own" *
          doctest::test_suite("cuda")) {
  check_vae("wan wide ", {96, 96, 192, 192}, {24, 40, 3});
}

TEST_CASE("wan: a LoRA is merged as weight + scale · up · down") {
  constexpr int kOutputs = 53, kInputs = 37, kRank = 5;
  const Floats weight = random_values(kOutputs * kInputs, 1),
               up = random_values(kOutputs * kRank, 2);
  const Floats down = random_values(kRank * kInputs, 3);
  Floats expected = weight;
  for (size_t i = 0; i < expected.size() * kRank; ++i) {
    const size_t at = i / kRank, k = i % kRank;
    expected[at] += 1.5F * up[at / kInputs * kRank + k] * down[k * kInputs + at % kInputs];
  }
  cpu::ThreadPool pool(2);
  const Tensor merged = cpu::add_low_rank({{kOutputs, kInputs}, weight}, {{kOutputs, kRank}, up},
                                          {{kRank, kInputs}, down}, 1.5F, pool);
  CHECK(error_between(merged.floats(), expected).norm < 1e-6);
}

std::shared_ptr<const EmbeddedText> text_of(Engine& engine, int32_t token) {
  return std::make_shared<EmbeddedText>(
      EmbeddedText{std::to_string(token), engine.embed_text(std::array{token, 1})});
}

// One world goes alone, with changes of text before and after its window is full. Its twin goes
// beside worlds of other ages, and through saved states and forks.
void check_invariance(Engine engine) {
  World alone(engine, 1, kSampling), twin(engine, 1, kSampling);
  std::deque<World> others;
  for (int step = 0; step < 6; ++step) {
    INFO("step ", step);
    if (step == 2 || step == 4) {
      for (World* world : {&alone, &twin}) engine.set_text(*world, text_of(engine, step));
    }
    twin = step % 2 == 0 ? twin.fork() : World(engine, twin.save());
    if (step % 3 == 0)
      engine.set_text(others.emplace_back(engine, step + 2, kSampling), text_of(engine, 7));
    std::vector<StepRequest> requests;
    requests.reserve(others.size() + 1);
    for (World& other : others) requests.push_back({&other});
    requests.push_back({&twin});
    const Step expected = step_worlds(engine, {{&alone}})[0];
    CHECK(expected.result.frames == (step == 0 ? engine.model().first_step_frames() : 12));
    CHECK(same_bits(step_worlds(engine, requests).back().values, expected.values));
  }
  CHECK(twin.save() == alone.save());
}

TEST_CASE("wan: batches, forks and saved states change no bit") {
  wan::Spec spec = spec_of(48, 32);
  check_invariance(make_engine(wan::build_model(spec, weights_of(kSmall))));
  spec.global_sink = false;
  spec.independent_first_frame = true;
  spec.denoising_step_list_first_chunk = {1000, 800, 500, 200};
  check_invariance(make_engine(wan::build_model(spec, weights_of(kSmall))));
}

Floats latents_of(Engine engine, int steps) {
  World world(engine, 1, kSampling);
  Floats latents;
  for (int step = 0; step < steps; ++step) {
    if (step == steps - 1) engine.set_text(world, text_of(engine, 3));
    append(latents, step_worlds(engine, {{&world}})[0].latents);
  }
  return latents;
}

ModelPointer with_published_frames() {
  wan::Spec spec = spec_of(832, 480);
  spec.local_attn_size = 5;
  return wan::build_model(
      spec, weights_of({.dim = 512, .ffn_dim = 256, .num_layers = 1, .text_dim = 64}));
}

// Its attention has a whole wave of blocks, and more whose keys are cut into parts.
TEST_CASE("wan: frames of the published size" * doctest::test_suite("cuda")) {
  const ModelPointer model = with_published_frames();
  check_close("wan at 832x480", latents_of(make_engine(model), 2),
              latents_of(make_cpu_engine(model), 2), operation_tolerance());
  check_invariance(make_engine(model));
}

// Its attention has whole items and halved ones, and slots that end within a chunk of keys.
TEST_CASE("wan: frames of the published size in fp8" * doctest::test_suite("cuda")) {
  const ModelPointer model = with_published_frames();
  check_close("wan at 832x480, fp8", latents_of(fp8_engine(model, kFp8Throughout), 2),
              latents_of(make_engine(model), 2), kFp8Tolerance);
  check_invariance(fp8_engine(model, kFp8Throughout));
}

TEST_CASE("wan: the published widths in bf16 and fp8" * doctest::test_suite("cuda")) {
  const ModelPointer model = wan::build_model(spec_of(112, 80), weights_of(kPublishedWidths));
  const Floats expected = latents_of(make_cpu_engine(model), 4);
  check_close("wan published, bf16", latents_of(make_engine(model), 4), expected,
              operation_tolerance());
  check_close("wan published, fp8", latents_of(fp8_engine(model), 4), expected, kFp8Tolerance);
  check_invariance(make_engine(model));
  check_invariance(fp8_engine(model));
  for (const gpu::Precision precision : {kFp8Attention, kFp8Throughout}) {
    check_close("wan published, fp8 attention", latents_of(fp8_engine(model, precision), 4),
                expected, kFp8Tolerance);
    check_invariance(fp8_engine(model, precision));
  }
}

TEST_CASE("wan: its large layers take the wide kernels") {
  wan::DitShape shape = kSmall;
  shape.dim = 512;
  const ModelPointer model = wan::build_model(spec_of(48, 16), weights_of(shape));
  const Network& network = model->network();
  const auto choices = gpu::choose_kernels(network, kFp8Linear);
  const auto throughout = gpu::choose_kernels(network, kFp8Throughout);
  std::vector<std::string> in_fp8;
  for (size_t i = 0; i < choices.size(); ++i) {
    const std::vector<const Dense*> layers = dense_layers(network.operations[i]);
    if (layers.empty() || !layers[0]->name.starts_with("blocks.1.")) continue;
    CHECK(choices[i].route == gpu::Route::kWide);
    CHECK(throughout[i].fp8);
    if (choices[i].fp8) in_fp8.push_back(layers[0]->name.substr(std::size("blocks.1")));
  }
  CHECK(in_fp8 == std::vector<std::string>{"self_attn.qkv", "cross_attn.q", "ffn.0", "ffn.2"});
}

}  // namespace
}  // namespace worldgen::test
