// Models whose action is a vector, and models with a reward head.

#include <doctest/doctest.h>

#include <cmath>

#include "core/base/error.h"
#include "tests/backend/checks.h"
#include "tests/backend/device.h"
#include "tests/backend/shapes.h"

namespace worldgen::test {
namespace {

constexpr Sampling kSampling = {2, 1, Commit::kClean};

// `like_trained` has the options of the trainer's `small` recipe.
TestShape shape_with(int action_dim, bool like_trained) {
  toy_wm::Spec spec = {.width = 16,
                       .height = 12,
                       .patch_size = 4,
                       .d_model = 96,
                       .n_heads = 3,
                       .n_blocks = 2,
                       .n_window = 3,
                       .action_dim = action_dim,
                       .reward_head = true};
  if (like_trained) {
    spec.d_model = 64;
    spec.n_heads = 2;
    spec.stem = toy_wm::Stem::kLinear;
    spec.prediction = toy_wm::Prediction::kFrame;
    spec.scale_logits = true;
  }
  return {"vector-" + std::to_string(action_dim), TestShape::Size::kSmall, spec};
}

// A Scene makes up controls of at least four numbers, so shorter vectors go through an engine.
std::vector<TestShape> scene_shapes() {
  return {shape_with(0, true), shape_with(4, true), shape_with(37, false),
          shape_with(kMaxActionDim, true)};
}

Action vector_of(std::vector<float> numbers) {
  return {.controls = {.raw = RawReading(std::move(numbers))}};
}

Action action_of(int size, uint64_t seed, uint64_t frame) {
  return vector_of(random_values(size, 10 * seed + frame));
}

// The worlds' last step, after a prompt and enough steps to wrap the KV cache.
std::vector<Step> last_steps(Engine& engine, const std::vector<uint64_t>& seeds,
                             Sampling sampling = kSampling) {
  const int size = engine.model().action_range()->size();
  std::vector<World> worlds;
  worlds.reserve(seeds.size());
  for (const uint64_t seed : seeds) {
    const std::vector<Action> actions = {action_of(size, seed, 8), action_of(size, seed, 9)};
    engine.prompt(worlds.emplace_back(engine, seed, sampling),
                  random_values(2 * engine.model().frame_shape().size(), seed), actions);
  }
  std::vector<Step> steps;
  for (uint64_t frame = 0; frame < 3; ++frame) {
    std::vector<StepRequest> requests;
    requests.reserve(worlds.size());
    for (World& world : worlds) requests.push_back({&world, action_of(size, world.seed(), frame)});
    steps = step_worlds(engine, requests);
  }
  return steps;
}

std::vector<float> outcome_of(const Step& step) {
  const Outcome outcome = step.result.outcome.value();
  return {outcome.reward, outcome.end_probability};
}

TEST_CASE("vectors and rewards: operations match their references") {
  for (const TestShape& shape : scene_shapes()) {
    INFO(shape.name);
    Scene scene(shape.build());
    add_worlds(scene, 3);
    check_operations(scene, shape.name);
  }
}

TEST_CASE("vectors and rewards: each operation in any batch") {
  for (TestShape shape : scene_shapes()) {
    INFO(shape.name);
    shape.spec.n_blocks = 1;
    Scene scene(shape.build());
    check_operations_in_batches(
        scene, options().cuda ? std::vector<size_t>{2, 7, 40, 256} : std::vector<size_t>{2, 5});
  }
}

TEST_CASE("vectors and rewards: a world's frames and outcomes are the same in any batch") {
  for (const int size : {1, 3}) {
    for (const Sampling sampling : {kSampling, Sampling{2, 2.5F, Commit::kLastStep}}) {
      INFO(size, " numbers, guidance ", sampling.guidance);
      Engine engine = make_engine(shape_with(size, size == 1).build());
      std::vector<Step> alone;
      alone.reserve(kKinds);
      for (uint64_t seed = 0; seed < kKinds; ++seed)
        alone.push_back(last_steps(engine, {seed}, sampling).front());
      CHECK_FALSE(same_bits(outcome_of(alone[0]), outcome_of(alone[1])));

      std::vector<uint64_t> seeds(options().cuda ? 40 : 7);
      for (size_t i = 0; i < seeds.size(); ++i) seeds[i] = (i + 2) % kKinds;
      const std::vector<Step> together = last_steps(engine, seeds, sampling);
      for (size_t i = 0; i < seeds.size(); ++i) {
        CHECK(same_bits(together[i].values, alone[seeds[i]].values));
        CHECK(same_bits(outcome_of(together[i]), outcome_of(alone[seeds[i]])));
      }
    }
  }
}

// Each setting is an Engine::Group of its own, whose sequences point into its `inputs`. Those must
// stay in place as Engine::group() adds further groups.
TEST_CASE("vectors: a world keeps its action beside worlds with other settings") {
  Engine engine = make_engine(shape_with(2, true).build());
  const auto frames_of = [&](const std::vector<int>& step_counts) {
    std::vector<World> worlds;
    std::vector<StepRequest> requests;
    worlds.reserve(step_counts.size());
    requests.reserve(step_counts.size());
    for (const int steps : step_counts) {
      World& world = worlds.emplace_back(engine, 1, Sampling{steps, 1, Commit::kClean});
      requests.push_back({&world, action_of(2, steps, 0)});
    }
    return step_worlds(engine, requests);
  };
  const std::vector<Step> together = frames_of({1, 2, 3});
  for (const int steps : {1, 2, 3}) {
    CAPTURE(steps);
    CHECK(same_bits(together[steps - 1].values, frames_of({steps}).front().values));
  }
}

TEST_CASE("vectors and rewards: rollouts agree with the CPU's" * doctest::test_suite("cuda")) {
  for (const int size : {1, 2, 3, 37}) {
    CAPTURE(size);
    const auto model = shape_with(size, size % 2 == 1).build();
    Engine engine = make_engine(model), cpu = make_cpu_engine(model);
    const std::vector<Step> actual = last_steps(engine, {1, 2}), expected = last_steps(cpu, {1, 2});
    for (size_t i = 0; i < actual.size(); ++i) {
      CHECK(error_between(actual[i].values, expected[i].values).norm <= frame_tolerance());
      CHECK(error_between(outcome_of(actual[i]), outcome_of(expected[i])).norm <=
            frame_tolerance());
    }
  }
}

TEST_CASE("vectors: every number counts, within its bounds") {
  Engine engine = make_engine(shape_with(2, true).build());
  const auto frame_after = [&](const Action& action) {
    World world(engine, 1, kSampling);
    return step_worlds(engine, {{&world, action}}).front().values;
  };
  const std::vector<float> idle = frame_after({});
  CHECK(same_bits(frame_after(vector_of({0, 0})), idle));
  CHECK(error_between(frame_after(vector_of({1, 0})), idle).norm > 0);
  CHECK(error_between(frame_after(vector_of({0, 1})), idle).norm > 0);
  CHECK(same_bits(frame_after(vector_of({7, -7})), frame_after(vector_of({1, -1}))));
  CHECK_THROWS_AS(frame_after(vector_of({1})), InputError);
  CHECK_THROWS_AS(frame_after(vector_of({1, NAN})), InputError);
}

}  // namespace
}  // namespace worldgen::test
