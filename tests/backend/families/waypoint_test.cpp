// Waypoint-1.5 against the original code's outputs.

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "core/base/error.h"
#include "core/base/pixels.h"
#include "core/models/waypoint/autoencoder.h"
#include "core/models/waypoint/conditioning.h"
#include "core/models/waypoint/model.h"
#include "core/models/waypoint/weights.h"
#include "core/program/memory_check.h"
#include "gpu/loader.h"
#include "io/base/document.h"
#include "io/base/limits.h"
#include "io/base/text.h"
#include "io/models/model_loader.h"
#include "io/models/waypoint_loader.h"
#include "io/tensors/safetensors.h"
#include "tests/backend/checks.h"
#include "tests/backend/device.h"
#include "tests/backend/golden.h"
#include "tests/backend/reference.h"
#include "tests/backend/scene.h"
#include "tests/backend/shapes.h"

namespace worldgen::test {
namespace {

const std::filesystem::path kData = "tests/data/waypoint";
constexpr Sampling kSampling = {4, 1, Commit::kClean};

TensorMap golden(const std::string& name) {
  return io::read_safetensors(kData / (name + ".safetensors")).tensors;
}

const io::LoadedModel& tiny() {
  static const io::LoadedModel model(io::read_config(kData / "config.yaml"));
  return model;
}

waypoint::Spec spec_of(const std::filesystem::path& config) {
  return io::read_waypoint_spec(io::read_yaml(config));
}

Action reading(size_t frame) {
  static const auto readings = io::read_actions(kData / "controls.json", tiny().action_space());
  return readings.at(frame);
}

Step next_step(Engine& engine, World& world, const Action& action,
               std::span<const float> noise = {}) {
  return step_worlds(engine, {{&world, action, noise}}).front();
}

// [tokens, heads, size] to the original's [heads, tokens, size]. Its rotation also parts each pair.
Floats as_original_heads(const Floats& ours, size_t tokens, size_t size, bool rotated) {
  const size_t heads = ours.size() / tokens / size;
  Floats theirs(ours.size());
  for (size_t i = 0; i < ours.size(); ++i) {
    const size_t element = rotated ? i % size / 2 + i % 2 * (size / 2) : i % size;
    theirs[(i / size % heads * tokens + i / size / heads) * size + element] = ours[i];
  }
  return theirs;
}

TEST_CASE("waypoint: the published constants") {
  const TensorMap constants = golden("published_constants");
  const auto same = [&](const std::vector<double>& ours, const std::string& name) {
    return std::ranges::equal(ours, constants.at(name).floats());
  };
  CHECK(same(waypoint::noise_frequencies(), "noise_freq"));
  for (const std::string size : {"360p", "720p"}) {
    const waypoint::Spec spec = spec_of("configs/waypoint-1.5-" + size + ".yaml");
    CHECK(same(waypoint::noise_levels(spec), "sigmas"));
    CHECK(same(waypoint::space_frequencies(spec), "rope_space_" + size));
    CHECK(same(waypoint::time_frequencies(spec), "rope_time"));
    CHECK(spec.display().height == std::stoi(size));
    int64_t elements = spec.d_model;  // of the one unused tensor
    const auto layout = waypoint::state_dict_layout(spec, {});
    for (const TensorLayout& tensor : layout) elements += element_count(tensor.shape);
    CHECK(layout.size() + 1 == 393 + 128);
    CHECK(elements == 1'860'823'096 + 11'372'012);

    for (const auto& [name, ring] :
         {std::pair("visible_local", RingShape{spec.local_window, 1}),
          {"visible_global", {spec.global_window, spec.global_pinned_dilation}}}) {
      const Tensor& table = constants.at(name);
      Floats slots(ring.slots()), expected(table.shape()[1]);
      for (int frame = 0; frame < table.shape()[0]; ++frame) {
        const RingView view = ring_view(ring, frame);
        slots.at(view.write_slot) = static_cast<float>(frame);
        Floats seen(slots.begin(), slots.begin() + view.visible_slots);
        seen.resize(expected.size(), -1);
        table.read_floats(frame * expected.size(), expected);
        CHECK(std::ranges::is_permutation(seen, expected));
      }
    }
  }
}

TEST_CASE("waypoint: what a GPU needs is known before anything is allocated") {
  const Network& network = tiny().model()->network();
  CHECK_NOTHROW(gpu::check_precision(network, kFp8Linear));
  MemoryUse needed = gpu::footprint_of(network, {});
  // Four layers' keys and values, in 4 slots of 18 tokens of 64 features.
  CHECK(needed.caches == 2 * 4 * 2 * 4 * 18 * 64);
  // fp8 saves a byte for each weight of the projection to 256 features, and of the MLP.
  CHECK(needed.weights - gpu::footprint_of(network, kFp8Linear).weights == 4 * 3 * 128 * 256);
  needed.available = needed.weights + needed.caches + needed.scratch;
  CHECK_NOTHROW(check_memory(needed, "a GPU"));
  needed.weights += 2'000'000'000;
  CHECK_THROWS_WITH(check_memory(needed, "a GPU"),
                    doctest::Contains("GB of memory on a GPU (weights 2.00"));
}

TEST_CASE("waypoint: the first pass's intermediates") {
  const Model& model = *tiny().model();
  const Network& network = model.network();
  const TensorMap expected = golden("first_pass");
  const auto check = [&](const std::string& name, const Floats& actual) {
    check_close(name, actual, expected.at(name).floats());
  };
  const std::unique_ptr<Backend> backend = make_backend(network);
  SequenceState cache(network, *backend);
  const Floats latents = channels_last(golden("outputs").at("latents"));
  const Floats noise = channels_last(golden("inputs").at("noise"));
  SequenceStep sequence = cache.step();
  sequence.inputs[kSampleInput] = {latents.data()};
  backend->run({backend->add_schedule(model.prompt_schedule()), {&sequence, 1}});
  cache.commit();

  const Floats controls = reading(1).controls.values(model.button_count());
  sequence = cache.step();
  sequence.inputs = {Source{&noise[model.sample_shape().size()]}, Source{controls.data()}};
  const Schedule schedule = model.generation_schedule(kSampling.steps, kSampling.commit);
  const StepBatch batch = {backend->add_schedule(schedule), {&sequence, 1}};
  const auto after = [&](size_t index) {
    backend->run_through(batch, index);
    return backend->read_buffer(written_buffer(network.operations.at(index)));
  };
  const auto heads = [&](const Floats& ours, bool rotated) {
    return as_original_heads(ours, network.layer(0).tokens, network.layer(0).head_size, rotated);
  };
  std::vector<size_t> starts;  // of the blocks, and of the output
  for (size_t i = 0; i < network.operations.size(); ++i) {
    if (std::holds_alternative<ProjectQkv>(network.operations[i])) starts.push_back(i);
  }
  starts.push_back(network.operations.size() - 2);

  check("cond", waypoint::Conditioning(tiny().weights(), {1.0}).embedding().front());
  check("ctrl", after(1));
  const size_t width = network.layer(0).width();
  const float* row = schedule.passes[0].adaln.data() +
                     std::get<ProjectQkv>(network.operations[starts[0]]).norm.scale;
  Floats adaln(row, row + 6 * width);
  for (size_t i = 0; i < adaln.size(); ++i) adaln[i] -= i / width % 3 == 0 ? 1 : 0;
  check("block0.mod", adaln);
  const Floats tokens = after(starts[0] - 1);
  check("tokens", tokens);
  check("block0.q", heads(after(starts[0]), true));
  Floats attended = expected.at("block0.attn").floats(), added = after(starts[0] + 2);
  for (size_t i = 0; i < added.size(); ++i) {
    attended[i] *= adaln[2 * width + i % width];
    added[i] -= tokens[i];
  }
  check_close("block0.attn, gated", added, attended);
  for (size_t block = 0; block + 1 < starts.size(); ++block) {
    check(fmt::format("block{}.out", block), after(starts[block + 1] - 1));
  }
  check_close("velocity", after(starts.back()), channels_last(expected.at("velocity")));
  Floats keys(network.layer(0).slot_size()), values = keys;
  backend->read_kv(sequence.state, 0, sequence.rings[0].write_slot, {keys, values});
  check("block0.k", heads(keys, true));
  backend->read_kv(sequence.state, 1, sequence.rings[0].write_slot, {keys, values});
  check("block1.v", heads(values, false));
}

void check_rollout(Engine engine, double tolerance) {
  World world(engine, 0, kSampling);
  const TensorMap inputs = golden("inputs"), outputs = golden("outputs");
  const Floats noise = channels_last(inputs.at("noise"));
  const Floats expected = channels_last(outputs.at("latents"));
  const Floats seed = video_of_bytes(inputs.at("seed_image"), 4);
  const Model& model = engine.model();
  Floats latents = run_stream(model.autoencoder()->encoder, seed);
  const size_t size = latents.size();
  check_close("the encoded picture", latents, std::span(expected).first(size));

  engine.prompt(world, seed, std::vector<Action>(1));
  Step step;
  for (size_t frame = 1; frame < noise.size() / size; ++frame) {
    step = next_step(engine, world, reading(frame), std::span(noise).subspan(frame * size, size));
    append(latents, step.latents);
  }
  check_close("latents", latents, expected, tolerance);
  check_close("last frame",
              Floats(step.pixels.end() - model.frame_shape().size(), step.pixels.end()),
              outputs.at("last_frame").floats(), options().cuda ? tolerance : 1.5 / 255);
}

TEST_CASE("waypoint: a rollout from a picture") {
  check_rollout(make_engine(tiny().model()), frame_tolerance());
}

TEST_CASE("waypoint: the autoencoder alone") {
  const TensorMap data = golden("vae_io");
  const Autoencoder halves = waypoint::build_autoencoder({2, 3, 8}, {32, 48, 3}, tiny().weights());
  Floats decoded = run_stream(halves.decoder, channels_last(data.at("decode_in")));
  for (float& value : decoded) value = (value + 1) / 2;
  check_close("encoder", run_stream(halves.encoder, video_of_bytes(data.at("encode_in"))),
              channels_last(data.at("encode_out")));
  check_close("decoder", decoded, channels_last(data.at("decode_out")));
}

TEST_CASE("waypoint: the autoencoder's operations match their references") {
  // It is enlarged one way and shrunk the other.
  const Autoencoder halves = waypoint::build_autoencoder({3, 1, 8}, {61, 13, 3}, tiny().weights());
  for (const StreamingNetwork* half : {&halves.encoder, &halves.decoder}) {
    Scene scene(std::make_shared<Network>(half->network), half->next);
    for (uint64_t seed = 0; seed < 2; ++seed) scene.add_world(1, seed);
    check_operations(scene, half->next.passes[0].program);
  }
}

TEST_CASE("waypoint: a million latents change no distance") {
  const Model& model = *tiny().model();
  const std::unique_ptr<Backend> backend = make_backend(model.network());
  const ScheduleId schedule = backend->add_schedule(model.generation_schedule(4, Commit::kClean));
  const auto rollout = [&](int64_t first_frame) {
    SequenceState cache(model.network(), *backend);
    const size_t size = model.sample_shape().size();
    Floats latents(10 * size);
    for (uint64_t i = 0; i < 10; ++i, cache.commit()) {
      const Floats controls = reading(i).controls.values(model.button_count());
      SequenceStep sequence = cache.step();
      sequence.frame += first_frame;
      sequence.noise_index = i;
      sequence.inputs[kControlsInput] = {controls.data()};
      sequence.outputs[kCallerOutput] = {&latents[i * size]};
      backend->run({schedule, {&sequence, 1}});
    }
    backend->wait();
    return latents;
  };
  check_close("a million latents on", rollout(1'000'003), rollout(0), operation_tolerance());
}

void check_invariance(Engine alone, Engine together) {
  constexpr size_t kWorlds = 3, kSteps = 11;
  const Floats clip = random_values(2 * alone.model().autoencoder()->video().size(), 5);
  const std::vector<Action> prompted = {reading(3), reading(4)};
  std::deque<World> singles, members;
  for (size_t i = 0; i < kWorlds; ++i) {
    singles.emplace_back(alone, i, kSampling);
    members.emplace_back(together, i, kSampling);
  }
  next_step(together, members[0], reading(2));
  members[0].reset();
  together.prompt(members[1], clip, prompted);
  for (size_t i = 0; i < 2; ++i) {
    const size_t size = clip.size() / 2;
    alone.prompt(singles[1], std::span(clip).subspan(i * size, size), {&prompted[i], 1});
    singles[1] = singles[1].fork();  // which has the encoder's history too
  }

  for (size_t frame = 0; frame < kSteps; ++frame) {
    const WorldState state = members.back().save();  // at every phase of both rings
    members.pop_back();
    members.emplace_back(together, state);
    members.front() = members.front().fork();
    std::vector<StepRequest> requests(kWorlds);
    for (size_t i = 0; i < kWorlds; ++i) requests[i] = {&members[i], reading(frame + i)};
    const std::vector<Step> steps = step_worlds(together, requests);
    for (size_t i = 0; i < kWorlds; ++i) {
      const Step single = next_step(alone, singles[i], reading(frame + i));
      CHECK(same_bits(steps[i].latents, single.latents));
      CHECK(same_bits(steps[i].values, single.values));
    }
  }

  WorldState short_of_memory = members[0].save();
  short_of_memory.decoder.at("decoder").pop_back();
  CHECK_THROWS_AS(World(together, short_of_memory), InputError);
  CHECK_THROWS_AS(members[0].set_sampling({4, 2, Commit::kClean}), InputError);
}

TEST_CASE("waypoint: batches, threads, states and resets change no bit") {
  check_invariance(make_engine(tiny().model(), 1), make_engine(tiny().model(), 2));
}

// e4m3 has 16 times the rounding error of bf16.
TEST_CASE("waypoint: fp8 stays close, and batches change no bit" * doctest::test_suite("cuda")) {
  for (const gpu::Precision precision : {kFp8Linear, kFp8Attention, kFp8Throughout}) {
    const bool throughout = precision.fp8_linear && precision.fp8_attention;
    check_rollout(fp8_engine(tiny().model(), precision),
                  throughout ? kFp8ThroughoutTolerance : kFp8Tolerance);
    check_invariance(fp8_engine(tiny().model(), precision), fp8_engine(tiny().model(), precision));
  }
}

// Frames of whole chunks of keys, so that a cache pass can run with the next step.
void check_without_pauses(const std::function<Engine(const std::shared_ptr<const Model>&)>& make) {
  waypoint::Spec spec = odd_waypoint(64);
  spec.height = 8;
  for (const int width : {16, 32}) {
    spec.width = width;
    const auto model = waypoint::build_model(spec, waypoint::formula_weights(spec));
    REQUIRE(gpu::has_spare_slots(model->network()));
    Engine pausing = make(model), busy = make(model);
    busy.expect_no_pauses();
    const Sampling sampling = {spec.steps(), 1, Commit::kClean};
    std::deque<World> expected, actual;
    for (const uint64_t seed : {1, 2}) {
      expected.emplace_back(pausing, seed, sampling);
      actual.emplace_back(busy, seed, sampling);
    }
    for (int step = 0; step < 24; ++step) {
      INFO("step ", step);
      const size_t i = step % 7 == 5 ? 1 : 0;
      if (step == 9) actual[0] = actual[0].fork();
      if (step == 16) actual[0] = World(busy, actual[0].save());
      if (step == 21)
        for (World* world : {&expected[0], &actual[0]}) world->reset();
      const Action action = {.controls = {.mouse_x = static_cast<float>(step)}};
      CHECK(same_bits(next_step(busy, actual[i], action).latents,
                      next_step(pausing, expected[i], action).latents));
    }
    CHECK(actual[0].save() == expected[0].save());
  }
}

TEST_CASE("waypoint: steps without pauses change no bit" * doctest::test_suite("cuda")) {
  check_without_pauses([](const auto& model) { return make_engine(model); });
}

TEST_CASE("waypoint: steps without pauses change no bit in fp8" * doctest::test_suite("cuda")) {
  check_without_pauses([](const auto& model) { return fp8_engine(model, kFp8Throughout); });
}

std::shared_ptr<const Model> full_size_model() {
  const std::string path = "configs/waypoint-1.5-360p.yaml";
  // The expected pixels are not resized.
  const std::string text = io::read_text(path, io::kMiB) + "auto_aspect_ratio: false\n";
  io::Config config = io::read_config(path, io::parse_yaml(text, path));
  config.checkpoint.reset();
  return io::LoadedModel(config, {{}, {}, true}).model();
}

// Returns the latents.
Floats check_full_size(Engine& engine, double tolerance) {
  World world(engine, 0, kSampling);
  Floats latents;
  Step step;
  for (size_t frame = 0; frame < 3; ++frame) {
    Floats noise = channels_last(formula_tensor(fmt::format("noise.{}", frame), {32, 16, 32}));
    for (float& value : noise) value *= 32;
    step = next_step(engine, world, reading(frame), noise);
    if (frame > 0) append(latents, step.latents);
  }
  Floats pixels;
  const FrameShape shape = engine.model().frame_shape();
  for (size_t i = 0; i < step.values.size(); ++i) {
    const size_t x = i / 3 % shape.width, y = i / 3 / shape.width % shape.height;
    if (x % 13 == 0 && y % 13 == 0) pixels.push_back((step.values[i] + 1) / 2);
  }
  const TensorMap expected = golden("full360");
  check_close("full-size latents", latents, channels_last(expected.at("latents")), tolerance);
  check_close("full-size pixels", pixels, channels_last(expected.at("pixels")), tolerance);
  return latents;
}

// A batch changes the tiles of these large layers, which the tiny model cannot show.
void check_full_size_batch(Engine& engine) {
  World single(engine, 2, kSampling);
  std::deque<World> worlds;
  std::vector<StepRequest> requests(3);
  for (size_t i = 0; i < requests.size(); ++i) {
    requests[i] = {&worlds.emplace_back(engine, i, kSampling), reading(i)};
  }
  for (int frame = 0; frame < 3; ++frame) {
    const std::vector<Step> steps = step_worlds(engine, requests);
    CHECK(same_bits(steps[2].values, next_step(engine, single, reading(2)).values));
  }
}

// It takes minutes and 3 GB on a CPU, so it runs only with --no-skip.
TEST_CASE("waypoint: the full-size model" * doctest::skip()) {
  Engine engine = make_engine(full_size_model());
  check_full_size(engine, frame_tolerance());
  if (options().cuda) check_full_size_batch(engine);
}

TEST_CASE("waypoint: the full-size model in fp8" * doctest::skip() * doctest::test_suite("cuda")) {
  const std::shared_ptr<const Model> model = full_size_model();
  Engine bf16 = make_engine(model);
  const Floats expected = check_full_size(bf16, frame_tolerance());
  for (const gpu::Precision precision : {kFp8Linear, kFp8Throughout}) {
    Engine fp8 = fp8_engine(model, precision);
    fp8.expect_no_pauses();
    const double error = error_between(check_full_size(fp8, kFp8Tolerance), expected).norm;
    fmt::print("waypoint in {} against bf16, by norm: {:.1e}\n", fp8.device().formats(), error);
    CHECK(error > 0);
    CHECK(error <= (precision.fp8_attention ? 2 : 1) * frame_tolerance());
    check_full_size_batch(fp8);
  }
}

}  // namespace
}  // namespace worldgen::test
