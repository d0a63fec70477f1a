// Each operation against its twin, which is given the back end's own inputs.

#include <doctest/doctest.h>
#include <fmt/format.h>
#include <hwy/targets.h>

#include <algorithm>
#include <map>
#include <string>

#include "core/noise.h"
#include "core/pixels.h"
#include "core/waypoint/model.h"
#include "core/waypoint/weights.h"
#include "tests/backend/device.h"
#include "tests/backend/scene.h"
#include "tests/backend/shapes.h"
#include "tests/backend/twin.h"

namespace worldgen::test {
namespace {

using Size = TestShape::Size;

constexpr double kFloatTolerance = 1e-6;  // of arithmetic that is fp32 on every device

class TwinCheck {
 public:
  TwinCheck(Scene& scene, const std::string& title, double head_gain)
      : scene_(scene), program_(scene.program()) {
    const size_t width = program_.modulation_width;
    for (size_t i = 0; i < scene.lanes.size(); ++i) {
      const LaneStep& lane = scene.lanes[i];
      twins_.push_back({program_, scene.backend().key_form(), lane,
                        std::span(scene.pass().modulation).subspan(lane.action * width, width)});
      twins_.back().buffers[program_.sample] =
          widened({scene.worlds[i].start, program_.buffer(program_.sample).size()});
      if (program_.controls)
        twins_.back().buffers[*program_.controls] = control_vector(lane.controls);
    }
    for (size_t i = 0; i < program_.operations.size(); ++i) check_operation(i, head_gain);

    std::string report = fmt::format("{:<24}", title);
    for (const auto& [name, error] : worst_) report += fmt::format(" {} {:.1e}", name, error.norm);
    fmt::print("{}\n", report);
  }

 private:
  Values control_vector(const Controls& controls) const {
    Values row = {controls.mouse_x, controls.mouse_y};
    for (int i = kControlAxes; i < program_.buffer(*program_.controls).channels; ++i) {
      row.push_back(controls.held(i - kControlAxes) ? 1 : 0);
    }
    row.push_back(controls.scroll);
    return row;
  }

  void check_operation(size_t index, double head_gain) {
    const Operation& operation = program_.operations[index];
    const BufferId written = written_buffer(operation);
    const size_t size = program_.buffer(written).size();
    scene_.backend().run_prefix(scene_.batch(), index + 1);
    const std::vector<float> outputs = scene_.backend().read_buffer(written);
    REQUIRE(outputs.size() == twins_.size() * size);

    for (size_t lane = 0; lane < twins_.size(); ++lane) {
      Twin& twin = twins_[lane];
      INFO("operation ", index, ", lane ", lane, " at frame ", twin.lane.frame);
      double tolerance = operation_tolerance();
      if (const auto* attend = std::get_if<Attend>(&operation)) {
        load_visible_slots(twin, attend->layer);
        tolerance *= head_gain;  // a logit's rounding grows with its size
      }
      const auto* retain = std::get_if<Retain>(&operation);
      if (retain != nullptr) load_retained(lane, retain->layer);
      const Values expected = std::visit([&](const auto& op) { return twin.run(op); }, operation);
      const Values output = widened(std::span(outputs).subspan(lane * size, size));
      Values actual = output;
      if (std::holds_alternative<ResidualLinear>(operation)) {
        for (size_t i = 0; i < size; ++i) actual[i] -= twin.buffers.at(written)[i];
      }
      judge(std::string(operation_name(operation)), error_between(actual, expected), tolerance);
      if (const auto* project = std::get_if<ProjectQkv>(&operation)) {
        const SlotContents slot = scene_.written_slot(twin.lane, project->layer);
        judge("keys", error_between(widened(slot.keys), twin.keys), tolerance);
        judge("values", error_between(widened(slot.values), twin.values), tolerance);
      }
      if (retain != nullptr) check_retained(lane, retain->layer);
      twin.buffers[written] = output;
    }
  }

  void load_visible_slots(Twin& twin, int layer) {
    twin.keys = twin.values = {};
    for (int slot = 0; slot < twin.lane.rings.at(program_.layer(layer).ring).visible_slots;
         ++slot) {
      const SlotContents contents = scene_.read_slot(twin.lane, layer, slot);
      twin.keys.insert(twin.keys.end(), contents.keys.begin(), contents.keys.end());
      twin.values.insert(twin.values.end(), contents.values.begin(), contents.values.end());
    }
  }

  Values retained(const LaneStep& lane, int slot, int layer) {
    const std::vector<float> all = scene_.backend().read_retention(lane.cache, slot);
    const size_t size = all.size() / program_.retention_layers;
    return widened(std::span(all).subspan(layer * size, size));
  }

  void load_retained(size_t index, int layer) {
    Twin& twin = twins_[index];
    twin.retained = twin.lane.continues_clip ? twins_[index - 1].retained
                                             : retained(twin.lane, twin.lane.retention_slot, layer);
    if (twin.lane.frame == 0) std::ranges::fill(twin.retained, 0);
  }

  // The state is fp32 on every device, but its products may have rounded inputs.
  void check_retained(size_t index, int layer) {
    if (index + 1 < twins_.size() && twins_[index + 1].lane.continues_clip) return;
    size_t first = index;
    while (twins_[first].lane.continues_clip) --first;
    const LaneStep& lane = twins_[first].lane;
    const Values state = retained(lane, 1 - lane.retention_slot, layer);
    judge("state", error_between(state, twins_[index].retained), operation_tolerance());
  }

  void judge(const std::string& name, Error error, double tolerance) {
    INFO(name);
    CHECK(error.norm <= tolerance);
    CHECK(error.element <= 15 * tolerance);  // one wrong element can hide in the norm
    worst_[name].include(error);
  }

  Scene& scene_;
  const Program& program_;
  std::vector<Twin> twins_;
  std::map<std::string, Error> worst_;
};

void check_against_twins(const TestShape& shape) {
  Scene scene(shape.build());
  const int window = shape.spec.n_window;
  // Positions this far out are beyond a float's integers.
  scene.add_world(int64_t{window} * 1'000'003 + window / 2, 0);
  scene.add_world(window / 3, 1);
  if (shape.size == Size::kSmall) {
    scene.add_world(0, 2);
    scene.add_world(window - 1, 3);
    scene.add_world(window, 4);
  }
  TwinCheck(scene, shape.name, shape.head_gain);
}

// Odd sizes, a group of three, and a first layer on the strided ring.
waypoint::Spec odd_waypoint(int head_size) {
  return {.height = 3,
          .width = 5,
          .channels = 3,
          .d_model = 6 * head_size,
          .n_layers = 3,
          .mlp_ratio = 1,
          .n_heads = 6,
          .n_kv_heads = 2,
          .local_window = 3,
          .global_window = 8,
          .global_pinned_dilation = 2,
          .global_attn_period = 2,
          .n_buttons = 40,
          .ctrl_conditioning_period = 2,
          .base_fps = 15,
          .inference_fps = 30,
          .scheduler_sigmas = {1, 0.5, 0}};
}

void check_waypoint_against_twins(const waypoint::Spec& spec,
                                  const std::vector<int64_t>& frames = {0, 3, 8, 1'000'001}) {
  Scene scene(waypoint::build_model(spec, waypoint::formula_weights(spec)), 0,
              {2, 1, Commit::kClean});
  for (const int64_t frame : frames) scene.add_world(frame, scene.lanes.size());
  TwinCheck(scene, fmt::format("waypoint-{}x{}", spec.tokens(), spec.d_model), 1);
}

std::vector<float> step_values(Scene& scene, const StepBatch& batch) {
  const std::span<const float> values = scene.backend().step(batch).values;
  return {values.begin(), values.end()};
}

TEST_CASE("operations match their twins") { for_each_shape(Size::kExtreme, check_against_twins); }

TEST_CASE("waypoint: operations match their twins") {
  for (const int head_size : {32, 64}) check_waypoint_against_twins(odd_waypoint(head_size));
}

// These sizes reach both forms of wide attention, and split products.
TEST_CASE("waypoint: large frames match their twins" * doctest::test_suite("cuda")) {
  waypoint::Spec spec = odd_waypoint(64);
  spec.height = 8;
  spec.width = 16;
  spec.global_window = 18;
  check_waypoint_against_twins(spec, {0, 1, 1'000'001});
  if (options().quick) return;
  spec.height = 32;
  spec.n_layers = 1;
  spec.n_heads = 32;
  spec.n_kv_heads = 4;
  spec.d_model = 2048;
  check_waypoint_against_twins(spec, {1});
}

TEST_CASE("operations match their twins over a clip") {
  for_each_shape(Size::kSmall, [](const TestShape& shape) {
    Scene scene(shape.build());
    scene.add_world(shape.spec.prefix_frames > 0 ? 0 : shape.spec.n_window / 3, 0);
    while (scene.lanes.back().frame + 1 < shape.spec.n_window) {
      scene.continue_clip(scene.lanes.size());
    }
    TwinCheck(scene, shape.name, shape.head_gain);
  });
}

TEST_CASE("operations match their twins with every instruction set" * doctest::test_suite("cpu")) {
  struct Restriction {
    explicit Restriction(int64_t target) { hwy::SetSupportedTargetsForTest(target); }
    ~Restriction() { hwy::SetSupportedTargetsForTest(0); }
  };
  std::string last;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    const Restriction restriction(target);
    const std::string name = Scene(test_shapes().front().build()).backend().device().name;
    if (std::exchange(last, name) == name) continue;  // this target has no kernels of its own
    INFO(name);
    fmt::print("{}\n", name);
    for (const TestShape& shape : test_shapes()) {
      INFO(shape.name);
      if (shape.size == Size::kSmall) check_against_twins(shape);
    }
    check_waypoint_against_twins(odd_waypoint(48));
  }
}

TEST_CASE("a cache gives back what was written and a step changes only its write slot") {
  for_each_shape(Size::kSmall, [](const TestShape& shape) {
    Scene scene(shape.build());
    scene.add_world(shape.spec.n_window + 1, 0);
    const LaneStep lane = scene.lanes[0];
    const size_t size = static_cast<size_t>(shape.spec.tokens()) * shape.spec.d_model;
    std::map<std::pair<int, int>, SlotContents> held;
    for (int i = 0; i < std::ssize(scene.program().layers) * shape.spec.n_window; ++i) {
      const int layer = i / shape.spec.n_window, slot = i % shape.spec.n_window;
      const SlotContents given = {random_values(size, i), random_values(size, 100 + i)};
      scene.backend().write_cache(lane.cache, layer, slot, given.keys, given.values);
      const SlotContents kept = scene.read_slot(lane, layer, slot);
      CHECK(error_between(kept.keys, given.keys).element <= (options().cuda ? 0x1p-8 : 0));
      CHECK(error_between(kept.values, given.values).element <= (options().cuda ? 0x1p-8 : 0));
      held[{layer, slot}] = kept;
    }
    scene.backend().step(scene.batch());
    for (const auto& [place, before] : held) {
      const bool changed = scene.read_slot(lane, place.first, place.second) != before;
      CHECK(changed == (place.second == lane.rings[0].write_slot));
    }
  });
}

TEST_CASE("sampler: noise follows the seed and the index") {
  for_each_shape(Size::kSmall, [](const TestShape& shape) {
    Scene scene(shape.build());
    for (uint64_t i = 0; i < 3; ++i) scene.add_world(0, i);
    scene.worlds[0] = {.seed = 7};
    scene.worlds[2] = {.seed = 0xFEDCBA9876543210, .noise_index = (uint64_t{1} << 32) + 5};
    std::vector<float> expected;
    for (const WorldStep& world : scene.worlds) {
      for (uint32_t i = 0; i < scene.program().buffer(scene.program().sample).size(); ++i) {
        expected.push_back(world.start != nullptr
                               ? world.start[i]
                               : noise_element(world.seed, world.noise_index, i));
      }
    }
    StepBatch batch = scene.batch();
    batch.schedule = scene.backend().add_schedule({{{scene.pass().modulation, 0}}});
    CHECK(error_between(step_values(scene, batch), expected).element <= 1e-5);
  });
}

TEST_CASE("sampler: a pass adds the guided velocity") {
  for_each_shape(Size::kSmall, [](const TestShape& shape) {
    Scene scene(shape.build());
    for (int i = 0; i < 4; ++i) scene.add_world(i / 2 * int64_t{7}, i);
    scene.worlds[0].guidance = 2.5F;
    scene.worlds[1].guidance = -0.5F;
    const size_t size = scene.program().buffer(scene.program().sample).size();
    for (const size_t lanes : {1, 2}) {
      CAPTURE(lanes);
      StepBatch batch = scene.batch();
      batch.worlds = batch.worlds.first(4 / lanes);
      scene.backend().run_prefix(batch, scene.program().operations.size());
      const Values velocities = widened(scene.backend().read_buffer(scene.program().velocity));
      Values expected;
      for (size_t i = 0; i < batch.worlds.size() * size; ++i) {
        const WorldStep& world = batch.worlds[i / size];
        const double* own = &velocities.at(i / size * lanes * size + i % size);
        const double velocity = lanes == 1 ? *own : own[size] + world.guidance * (*own - own[size]);
        expected.push_back(scene.pass().sample_weight * world.start[i % size] +
                           scene.pass().step_size * velocity);
      }
      const StepOutput output = scene.backend().step(batch);
      CHECK(error_between(widened(output.values), expected).norm <= kFloatTolerance);
      CHECK(std::ranges::equal(output.pixels, output.values, {}, {}, display_byte));
    }
  });
}

TEST_CASE("sampler: a cache pass reads the clamped sample and leaves it as it was") {
  for_each_shape(Size::kSmall, [](const TestShape& shape) {
    Scene scene(shape.build());
    for (int i = 0; i < 2; ++i) scene.add_world(2, 0);
    const size_t size = scene.program().buffer(scene.program().sample).size();
    const std::span<const float> sample(scene.worlds[0].start, size);
    std::vector<float> clamped(size);
    std::ranges::transform(sample, clamped.begin(), clamp_sample);
    scene.worlds[1].start = clamped.data();

    StepBatch caching = scene.batch(0, 1);
    caching.schedule = scene.backend().add_schedule({{{scene.pass().modulation, 0, true}}});
    CHECK(same_bits(step_values(scene, caching), sample));
    scene.backend().step(scene.batch(1, 1));
    const std::vector<LaneStep>& lanes = scene.lanes;
    for (int layer = 0; layer < std::ssize(scene.program().layers); ++layer) {
      const bool same_slot =
          scene.written_slot(lanes[0], layer) == scene.written_slot(lanes[1], layer);
      CHECK(same_slot);
    }
    if (scene.program().retention_layers == 0) return;
    CHECK(same_bits(scene.backend().read_retention(lanes[0].cache, 1),
                    scene.backend().read_retention(lanes[1].cache, 1)));
  });
}

TEST_CASE("a profile times every kind of operation") {
  Scene scene(test_shapes().front().build());
  scene.add_world(5, 0);
  const std::vector<OperationTime> times = scene.backend().profile(scene.batch());
  for (const Operation& operation : scene.program().operations) {
    const std::string name(operation_name(operation));
    CAPTURE(name);
    const auto found = std::ranges::find(times, name, &OperationTime::name);
    CHECK((found != times.end() && found->calls > 0));
  }
}

}  // namespace
}  // namespace worldgen::test
