// Matrix-Game against the outputs of the original programs, and on made-up weights of other shapes.

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <deque>
#include <filesystem>

#include "core/models/matrix_game/image_encoder.h"
#include "core/models/matrix_game/model.h"
#include "core/models/matrix_game/weights.h"
#include "core/models/wan/vae.h"
#include "core/models/wan/weights.h"
#include "core/quantize/rounding.h"
#include "gpu/loader.h"
#include "io/base/file.h"
#include "io/media/image.h"
#include "io/models/family.h"
#include "io/models/model_loader.h"
#include "io/tensors/safetensors.h"
#include "tests/backend/checks.h"
#include "tests/backend/golden.h"

namespace worldgen::test {
namespace {

using ModelPointer = std::shared_ptr<const Model>;
using matrix_game::ModelShape;

constexpr FrameShape kGoldenFrame = {32, 48, 3};
constexpr Sampling kSampling = {3, 1, Commit::kClean};

std::filesystem::path data(const std::string& name) { return "tests/data/matrix_game/" + name; }
TensorMap golden(const std::string& name) {
  return io::read_safetensors(data(name + ".safetensors")).tensors;
}
double tolerance() { return options().cuda ? 3e-2 : 1e-4; }

io::LoadedModel golden_model(const std::string& name) {
  io::Config config = io::read_config(
      data(name == "templerun" ? "templerun_distilled_model" : "base_distilled_model"));
  config.model = config.model->with({io::PictureSize{kGoldenFrame.width, kGoldenFrame.height}});
  return io::LoadedModel(config, {{}, name == "window4" ? std::optional(4) : std::nullopt});
}

Floats golden_picture() {
  return io::decode_image(io::MappedFile(data("image.png")).bytes(), "image.png", kGoldenFrame,
                          io::kMaxPicturePixels, io::Fit::kPillowCrop);
}

// Returns the last step.
Step check_case(const std::string& name, const io::LoadedModel& loaded, Engine engine,
                double limit) {
  const Model& model = engine.model();
  const io::ActionSequence actions =
      io::read_actions(data(name + ".controls.json"), loaded.action_space());
  const Floats expected = channels_last(golden(name).at("latents")),
               noise = channels_last(golden("noise").at("noise"));
  const size_t chunk = model.chunk_size() * model.sample_shape().size();
  World world(engine, 0, {model.noise_draws(), 1, Commit::kClean});
  engine.set_picture(world, golden_picture());
  Floats latents;
  Step step;
  for (uint64_t index = 0, frame = 0; latents.size() < expected.size(); ++index) {
    std::vector<Action> each(actions.size() * chunk > expected.size() ? world.next_step_frames()
                                                                      : 0);
    for (Action& action : each) action = actions.at(frame++);
    step = step_worlds(engine,
                       {{.world = &world,
                         .action = actions.at(index),
                         .noise = std::span(noise).subspan(4 * index * chunk, model.noise_size()),
                         .frame_actions = each}})[0];
    append(latents, step.latents);
  }
  check_close("matrix-game " + name, latents, expected, limit);
  return step;
}

TEST_CASE("matrix-game: the golden rollouts") {
  for (const std::string name : {"universal", "held", "window4", "templerun"}) {
    const io::LoadedModel loaded = golden_model(name);
    const Step last = check_case(name, loaded, make_engine(loaded.model()), tolerance());
    const float worst = worst_level(last.pixels, golden(name).at("last_frame"));
    fmt::print("matrix-game {:<20} {} levels\n", name, worst);
    CHECK(worst <= (options().cuda ? 15 : 1));  // in bf16, what the original itself is off by
  }
}

TEST_CASE("matrix-game: a golden rollout in fp8" * doctest::test_suite("cuda")) {
  const io::LoadedModel loaded = golden_model("held");
  check_case("held", loaded, fp8_engine(loaded.model()), kFp8Tolerance);
  check_case("held", loaded, fp8_engine(loaded.model(), kFp8Throughout), kFp8Tolerance);
}

TEST_CASE("matrix-game: what is made from the picture") {
  const TensorMap expected = golden("conditioning");
  const Floats picture = golden_picture();
  CHECK(picture == video_of_bytes(expected.at("image")));
  check_close("matrix-game clip_in", matrix_game::clip_input(picture, kGoldenFrame, 42),
              channels_last(expected.at("clip_in")), 1e-5);

  const ModelPointer model = golden_model("universal").model();
  const std::unique_ptr<Backend> device = make_backend(model->network());
  check_close("matrix-game clip", model->picture()->encode(picture, *device),
              expected.at("clip").floats(), tolerance());
  StreamRunner encoder(model->autoencoder()->encoder, *device);
  EncodedPicture encoded({picture, {}});
  Floats condition;
  for (int latent = 0; latent < expected.at("cond").shape()[0]; ++latent) {
    const float* pixel = encoded.input(latent, *model, encoder, *device);
    for (int i = 0; i < 4 * 6; ++i, pixel += matrix_game::kInputChannels)
      append(condition, {pixel + wan::kLatentChannels, pixel + matrix_game::kInputChannels});
  }
  check_close("matrix-game cond", condition, channels_last(expected.at("cond")), tolerance());
  CHECK(encoder.memory().caches == 0);
}

ModelShape shape_of(int width, int layers, int action_width) {
  return {.dit = {.dim = width,
                  .ffn_dim = 200,
                  .num_layers = layers,
                  .freq_dim = 32,
                  .text_dim = 160,
                  .in_dim = matrix_game::kInputChannels,
                  .context_rows = 5},
          .action_blocks = {layers - 1},
          .keyboard_width = action_width,
          .mouse_width = action_width,
          .key_embedding = 20};
}

ModelShape published_widths() {
  ModelShape shape;
  shape.dit.num_layers = 2;
  shape.action_blocks = {0};
  return shape;
}

matrix_game::Spec spec_of(int keys, int width, int height) {
  matrix_game::Spec spec = matrix_game::default_spec(keys);
  spec.denoising_step_list = {1000, 600, 300};
  std::tie(spec.width, spec.height) = std::tie(width, height);
  return spec;
}

// With the goldens' narrow VAE.
TensorMap weights_of(const matrix_game::Spec& spec, const ModelShape& shape) {
  TensorMap weights = wan::formula_weights(matrix_game::made_up_layout(spec, shape));
  weights.merge(tensors_under(golden_model("held").weights(), wan::kVaePrefix));
  return weights;
}

ModelPointer made_up(const matrix_game::Spec& spec, const ModelShape& shape) {
  return matrix_game::build_model(spec, weights_of(spec, shape));
}

void check_transformer(const std::string& name, const ModelPointer& model) {
  INFO(name);
  Scene scene(model, 0, kSampling);
  for (const int64_t frame : {0, 4, 1'000'001}) scene.add_world(frame, scene.sequences.size());
  check_operations(scene, "matrix-game " + name);
  Scene context({model, &model->network()}, model->picture()->context);
  context.add_world(0, 1);
  check_operations(context, "matrix-game " + name + " context");
  if (!options().cuda) return;  // the CPU has one way to run each operation
  Scene batches(model, 0, kSampling);
  check_operations_in_batches(batches, {2, 7});
}

TEST_CASE("matrix-game: the operations match their references") {
  check_transformer("mouse", made_up(spec_of(4, 112, 112), shape_of(256, 2, 192)));
  check_transformer("keys alone", made_up(spec_of(7, 48, 16), shape_of(128, 1, 64)));
  const TensorMap clip = wan::formula_weights(matrix_game::clip_layout({240, 100, 1, 14, 9}));
  const StreamingNetwork layer = matrix_game::clip_layer(clip, 0);
  Scene scene(std::make_shared<Network>(layer.network), layer.next);
  scene.add_world(0, 0);
  check_operations(scene, "clip");
}

TEST_CASE("matrix-game: the same at the published widths" * doctest::test_suite("cuda")) {
  ModelShape shape = published_widths();
  shape.dit.num_layers = 1;
  shape.dit.ffn_dim = 512;
  shape.dit.context_rows = 17;
  const matrix_game::Spec spec = spec_of(4, 48, 16);
  const TensorMap weights = weights_of(spec, shape);
  const ModelPointer model = matrix_game::build_model(spec, weights);
  check_transformer("published", model);
  cpu::ThreadPool pool(4);
  check_transformer(
      "int4",
      matrix_game::build_model(spec, quantize::round_weights(weights, model->network(), 64, pool)));
}

Action action_at(int step) {
  Action action = {.controls = {.mouse_x = static_cast<float>(step), .mouse_y = -3}};
  action.controls.press("WSAD"[step % 4]);
  return action;
}

World started(Engine& engine, uint64_t seed) {
  World world(engine, seed, kSampling);
  engine.set_picture(world, made_up_picture(engine.model().frame_shape(), seed));
  return world;
}

// One world goes alone. Its twin, on another engine, goes beside worlds of other pictures and ages,
// and through saved states and forks.
void check_invariance(Engine first, Engine second, int steps) {
  World alone = started(first, 1), twin = started(second, 1);
  std::deque<World> others;
  for (int step = 0; step < steps; ++step) {
    INFO("step ", step);
    twin = step % 2 == 1 ? twin.fork() : World(second, twin.save());
    if (step % 4 == 0) others.push_back(started(second, step + 2));
    std::vector<StepRequest> requests;
    requests.reserve(others.size() + 1);
    for (World& other : others) requests.push_back({&other, action_at(step + 1)});
    requests.push_back({&twin, action_at(step)});
    const Step expected = step_worlds(first, {{&alone, action_at(step)}})[0];
    CHECK(expected.result.frames == (step == 0 ? 9 : 12));
    CHECK(same_bits(step_worlds(second, requests).back().values, expected.values));
  }
  CHECK(twin.save() == alone.save());
}

TEST_CASE("matrix-game: batches, forks and saved states change no bit") {
  const ModelPointer model = made_up(spec_of(2, 48, 32), shape_of(128, 2, 128));
  check_invariance(make_engine(model), make_engine(model), options().quick ? 3 : 12);
}

Floats latents_of(Engine engine, int steps) {
  World world = started(engine, 1);
  Floats latents;
  for (int step = 0; step < steps; ++step)
    append(latents, step_worlds(engine, {{&world, action_at(step)}})[0].latents);
  return latents;
}

TEST_CASE("matrix-game: the published widths in bf16 and fp8" * doctest::test_suite("cuda")) {
  const ModelPointer model = made_up(spec_of(4, 112, 80), published_widths());
  const Floats expected = latents_of(make_cpu_engine(model), 3);
  check_close("matrix-game published, bf16", latents_of(make_engine(model), 3), expected,
              operation_tolerance());
  check_close("matrix-game published, fp8", latents_of(fp8_engine(model), 3), expected,
              kFp8Tolerance);
  check_invariance(fp8_engine(model), fp8_engine(model), 3);
  check_close("matrix-game published, fp8 throughout",
              latents_of(fp8_engine(model, kFp8Throughout), 3), expected, kFp8Tolerance);
  check_invariance(fp8_engine(model, kFp8Throughout), fp8_engine(model, kFp8Throughout), 3);
}

TEST_CASE("matrix-game: frames of the published size" * doctest::test_suite("cuda")) {
  const ModelPointer model = made_up(spec_of(4, 640, 352), shape_of(512, 1, 512));
  check_close("matrix-game at 640x352", latents_of(make_engine(model), 2),
              latents_of(make_cpu_engine(model), 2), operation_tolerance());
  check_invariance(make_engine(model), make_engine(model), 3);
}

TEST_CASE("matrix-game: every large layer of a pass takes the wide kernels") {
  const ModelPointer model = made_up(spec_of(4, 48, 16), shape_of(512, 1, 512));
  const Network& network = model->network();
  const auto choices = gpu::choose_kernels(network, {});
  const Program& pass = network.program("denoise");
  int wide = 0;
  for (size_t i = pass.first; i < pass.end; ++i)
    wide += choices[i].route == gpu::Route::kWide ? 1 : 0;
  CHECK(wide == 6 + 4 + 2);  // Wan's, the mouse's and the keyboard's
}

}  // namespace
}  // namespace worldgen::test
