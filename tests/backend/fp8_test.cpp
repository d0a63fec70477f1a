// Attention and the KV cache in 8 bits. The families' own files have their golden rollouts.

#include <doctest/doctest.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/base/error.h"
#include "core/engine/encoded_picture.h"
#include "core/models/waypoint/model.h"
#include "core/models/waypoint/weights.h"
#include "io/models/model_loader.h"
#include "tests/backend/checks.h"
#include "tests/backend/golden.h"
#include "tests/backend/shapes.h"

namespace worldgen::test {
namespace {

struct WithFp8Attention {
  WithFp8Attention() { options().fp8_attention = true; }
  ~WithFp8Attention() { options().fp8_attention = false; }
};

const TestShape& shape_named(const std::string& name) {
  return *std::ranges::find(test_shapes(), name, &TestShape::name);
}

TEST_CASE("fp8: which layers take it follows from their shapes") {
  const auto sample = shape_named("sample").build();
  const Network& network = sample->network();
  CHECK_THROWS_AS(gpu::check_precision(network, kFp8Linear), InputError);
  CHECK_NOTHROW(gpu::check_precision(network, kFp8Throughout));
  const auto choices = gpu::choose_kernels(network, kFp8Throughout);
  CHECK(std::ranges::count(choices, true, &gpu::KernelChoice::fp8) == 4 * network.layers.size());
  // 30 frames of 65 tokens fill 16 chunks of keys.
  CHECK(gpu::footprint_of(network, kFp8Attention).caches == 2 * 2 * 16 * 128 * 192);
  for (const char* name : {"head-16", "alibi", "dforce-norm-after"}) {
    const auto model = shape_named(name).build();
    CHECK_THROWS_AS(gpu::check_precision(model->network(), kFp8Attention), InputError);
  }
}

TEST_CASE("fp8: attention matches its reference" * doctest::test_suite("cuda")) {
  const WithFp8Attention chosen;
  for (const char* name : {"window-2", "head-64-four-channels", "sample", "many-tokens", "room"}) {
    const TestShape& shape = shape_named(name);
    Scene scene(shape.build());
    scene.add_world(int64_t{shape.spec.n_window} * 1'000'003, 0);
    scene.add_world(shape.spec.n_window / 3, 1);
    check_operations(scene, shape.name + " in fp8");
    Scene batches(shape.build());
    check_operations_in_batches(batches, {2, 7});
  }
}

// Frames that end within a run of 16 tokens, halved items, and whole ones.
TEST_CASE("fp8: attention over large frames matches its reference" * doctest::test_suite("cuda")) {
  const WithFp8Attention chosen;
  for (const int head_size : {32, 64, 128}) {
    for (const auto& [height, heads] : {std::pair(3, 6), {9, 6}, {33, 18}}) {
      waypoint::Spec spec = odd_waypoint(head_size);
      spec.height = height;
      spec.width = 9;
      spec.n_heads = heads;
      spec.d_model = heads * head_size;
      spec.n_layers = height > 9 ? 1 : 2;
      spec.global_window = height > 9 ? 8 : 40;
      Scene scene(waypoint::build_model(spec, waypoint::formula_weights(spec)), 0,
                  {2, 1, Commit::kClean});
      for (const int64_t frame : {0, 1'000'001}) scene.add_world(frame, scene.sequences.size());
      check_operations(scene, fmt::format("{}x{} in fp8", spec.tokens(), head_size));
    }
  }
}

std::vector<Floats> latents_by_step(Engine engine, const Sampling& sampling, int steps) {
  World world(engine, 1, sampling);
  if (engine.model().picture() != nullptr)
    engine.set_picture(world, made_up_picture(engine.model().frame_shape(), 0));
  std::vector<Floats> latents(steps);
  for (Floats& each : latents) each = step_worlds(engine, {{&world}})[0].latents;
  return latents;
}

// Each rollout follows its own past, so the errors include what they compound to.
void check_full_size(const std::string& name, int denoising_steps, int steps) {
  io::Config config = io::read_config("configs/" + name + ".yaml");
  config.checkpoint.reset();
  const auto model = io::LoadedModel(config, {{}, {}, true}).model();
  const Sampling sampling = {denoising_steps, 1, Commit::kClean};
  const std::vector<Floats> expected = latents_by_step(make_engine(model), sampling, steps);
  for (const gpu::Precision precision : {kFp8Linear, kFp8Attention, kFp8Throughout}) {
    Engine engine = fp8_engine(model, precision);
    const std::string formats = engine.device().formats();
    const std::vector<Floats> actual = latents_by_step(std::move(engine), sampling, steps);
    std::vector<double> errors(steps);
    for (int step = 0; step < steps; ++step)
      errors[step] = error_between(actual[step], expected[step]).norm;
    fmt::print("{} in {}, by step: {:.4f}\n", name, formats, fmt::join(errors, " "));
    CHECK(std::ranges::min(errors) > 0);
    CHECK(std::ranges::max(errors) <= kFp8Tolerance);
  }
}

TEST_CASE("fp8: the full-size Waypoint, step by step" * doctest::skip() *
          doctest::test_suite("cuda")) {
  check_full_size("waypoint-1.5-720p", 4, 20);
}

TEST_CASE("fp8: the full-size Self-Forcing, step by step" * doctest::skip() *
          doctest::test_suite("cuda")) {
  check_full_size("self-forcing", 4, 8);
}

TEST_CASE("fp8: the full-size LongLive, step by step" * doctest::skip() *
          doctest::test_suite("cuda")) {
  check_full_size("longlive", 4, 8);
}

TEST_CASE("fp8: the full-size Matrix-Game, step by step" * doctest::skip() *
          doctest::test_suite("cuda")) {
  check_full_size("matrix-game", 3, 8);
}

}  // namespace
}  // namespace worldgen::test
