// What the seam promises for any network: every mix of options, a geometry for each attention,
// chunks of frames, and frame buffers that belong to the caller.

#include <doctest/doctest.h>

#include <functional>
#include <set>

#include "core/base/pixels.h"
#include "core/models/common/rope.h"
#include "core/models/waypoint/model.h"
#include "core/models/waypoint/weights.h"
#include "gpu/loader.h"
#include "tests/backend/checks.h"
#include "tests/backend/device.h"
#include "tests/backend/shapes.h"

namespace worldgen::test {
namespace {

using Floats = std::vector<float>;
using ModelPointer = std::shared_ptr<const Model>;

constexpr Sampling kSampling = {2, 1, Commit::kClean};

ModelPointer waypoint_model(const waypoint::Spec& spec) {
  return waypoint::build_model(spec, waypoint::formula_weights(spec));
}

// A family's model with a network that no config gives.
class Altered : public Model {
 public:
  Altered(ModelPointer base, const std::function<void(Network&)>& alter, int chunk = 1)
      : base_(std::move(base)), network_(base_->network()), chunk_(chunk) {
    alter(network_);
  }

  const Network& network() const override { return network_; }
  const Autoencoder* autoencoder() const override { return base_->autoencoder(); }
  Schedule generation_schedule(int steps, Commit commit) const override {
    return base_->generation_schedule(steps, commit);
  }
  Schedule prompt_schedule() const override { return base_->prompt_schedule(); }
  int chunk_size() const override { return chunk_; }

 private:
  ModelPointer base_;
  Network network_;
  int chunk_;
};

template <typename Op>
void for_each_of(Network& network, const std::function<void(Op&)>& change) {
  for (Operation& operation : network.operations) {
    if (auto* op = std::get_if<Op>(&operation)) change(*op);
  }
}

void set_biases(Network& network, float spread) {
  for (const Operation& operation : network.operations) {
    for (const Dense* layer : dense_layers(operation)) {
      Floats& bias = const_cast<Dense*>(layer)->bias;
      bias = random_values(bias.size(), bias.size());
      for (float& value : bias) value *= spread;
    }
  }
}

void check_network(const std::string& name, const ModelPointer& base,
                   const std::function<void(Network&)>& alter) {
  SUBCASE(name.c_str()) {
    const auto model = std::make_shared<Altered>(base, alter);
    Scene scene(model, 0, kSampling);
    for (const int64_t frame : {0, 2, 1'000'001}) scene.add_world(frame, scene.sequences.size());
    check_operations(scene, name);
    if (!options().cuda) return;  // the CPU has one way to run each operation
    Scene batches(model, 0, kSampling);
    check_operations_in_batches(batches, {2, 7});
  }
}

ModelPointer toy_model(int heads, int head_size, void (*change)(toy_wm::Spec&)) {
  toy_wm::Spec spec = {.width = 6,
                       .height = 4,
                       .patch_size = 2,
                       .d_model = heads * head_size,
                       .n_heads = heads,
                       .n_blocks = 2,
                       .n_window = 4,
                       .time_steps = 20,
                       .stem = toy_wm::Stem::kLinear};
  spec.scale_logits = true;
  change(spec);
  return TestShape{"", {}, spec}.build();
}

TEST_CASE("any options: large layers without a bias take those of small ones") {
  const auto unbiased = [](Network& network) { set_biases(network, 0); };
  check_network("large-retention-sinks",
                toy_model(8, 64,
                          [](toy_wm::Spec& spec) {
                            spec.retention_layers = {0};
                            spec.sink_frames = 1;
                          }),
                unbiased);
  check_network("large-alibi-parallel",
                toy_model(4, 128,
                          [](toy_wm::Spec& spec) {
                            spec.rope_type = toy_wm::RopeType::kAlibi;
                            spec.block = toy_wm::Block::kParallel;
                          }),
                unbiased);
  check_network("retention-head-160",
                toy_model(1, 160, [](toy_wm::Spec& spec) { spec.retention_layers = {1}; }),
                [](Network&) {});
}

TEST_CASE("any options: small layers take those of large ones") {
  const ModelPointer base = waypoint_model(odd_waypoint(32));
  check_network("biases", base, [](Network& network) { set_biases(network, 0.1F); });
  check_network("layer-norms-gelu", base, [](Network& network) {
    for_each_of<ProjectQkv>(network, [](ProjectQkv& op) { op.norm.kind = NormKind::kLayer; });
    for_each_of<Unpatch>(network, [](Unpatch& op) { op.norm.kind = NormKind::kLayer; });
    for_each_of<GatedLinear>(network, [](GatedLinear& op) {
      if (op.value.empty()) op.activation = Activation::kGelu;
    });
  });
  check_network("head-norms", base, [](Network& network) {
    network.layers[0].key_norm.weight = random_values(32, 1);
    network.layers[1].query_norm.epsilon = 1;
    network.layers[2].slopes = alibi_slopes(6);
    network.rings = {{.window = 4, .sinks = 2}, {.window = 3}};
  });
  check_network("moving-keys", base, [](Network& network) {
    network.rings = {{.window = 4, .sinks = 1}, {.window = 3}};
    network.ropes = {sinusoid_rope(32, 32, 100, 4 * int64_t{network.layer(0).tokens})};
    network.ropes[0].frequencies.clear();
    network.layers[1].norm_first = false;
  });
  check_network("fp32-buffers", base, [](Network& network) {
    for (BufferShape& buffer : network.buffers) buffer.full_precision = true;
  });
}

TEST_CASE("each attention has a geometry of its own") {
  const auto halve_last_heads = [](Network& network) {
    Attention& layer = network.layers.back();
    layer.rope = 1;
    layer.heads *= 2;
    layer.head_size /= 2;
    for (HeadNorm* norm : {&layer.query_norm, &layer.key_norm}) {
      norm->weight.resize(layer.head_size);
      norm->bias.resize(layer.head_size);
    }
    layer.ring = 1;
    network.rings.push_back({.window = 7});
    network.ropes.push_back(
        sinusoid_rope(layer.head_size, layer.head_size, 50, 7 * int64_t{layer.tokens}));
  };
  check_network("rotated-once", toy_model(2, 32, [](toy_wm::Spec&) {}), halve_last_heads);
  check_network("moving-keys", toy_model(2, 48, [](toy_wm::Spec& spec) { spec.sink_frames = 1; }),
                halve_last_heads);
}

TEST_CASE("video is resized with any fold, and convolved in any storage") {
  for (const int fold : {1, 3}) {
    auto network = std::make_shared<Network>();
    const BufferId video = network->add_buffer({7, 5, 3, true, 2});
    const BufferId folded = network->add_buffer({4, 2, 3 * fold * fold, fold == 1, 2});
    const BufferId mixed = network->add_buffer(BufferShape(network->buffer(folded)));
    const BufferId back = network->add_buffer({9, 4, 3, true, 2});
    const int64_t channels = network->buffer(folded).channels;
    Floats weights = random_values(channels * channels, 1);
    for (float& weight : weights) weight /= static_cast<float>(2 * channels);
    network->operations = {
        ResizeVideo{video, folded, fold, false},
        VideoConvolution{.input = folded,
                         .output = mixed,
                         .addend = folded,
                         .dense = {{{channels, channels}, weights}, Floats(channels)}},
        ResizeVideo{mixed, back, fold, true}};
    network->programs = {{"resize", 0, 3, {{0, video}}, {{0, back}}}};
    Scene scene(network, {{{"resize"}}});
    for (uint64_t seed = 0; seed < 3; ++seed) scene.add_world(0, seed);
    check_operations(scene, "fold " + std::to_string(fold));
  }
}

TEST_CASE("the fastest kernels are chosen where they fit, and the general ones elsewhere") {
  const auto routes = [](const ModelPointer& model, std::string_view operation) {
    const Network& network = model->network();
    const auto choices = gpu::choose_kernels(network, {});
    std::set<gpu::Route> found;
    for (size_t i = 0; i < choices.size(); ++i) {
      if (operation_name(network.operations[i]) == operation) found.insert(choices[i].route);
    }
    return found;
  };
  waypoint::Spec spec = odd_waypoint(64);
  spec.n_heads = 8;
  spec.d_model = 512;
  const ModelPointer large = waypoint_model(spec), small = toy_model(2, 32, [](toy_wm::Spec&) {});
  for (const std::string_view operation : {"project_qkv", "gated_linear", "residual_linear"}) {
    CHECK(routes(large, operation) == std::set{gpu::Route::kWide});
    CHECK(routes(small, operation) == std::set{gpu::Route::kFused});
  }
  CHECK(routes(waypoint_model(odd_waypoint(128)), "project_qkv") == std::set{gpu::Route::kGeneral});
}

TEST_CASE("a chunk's frames see one another, in any batch and after a saved state") {
  constexpr int kChunk = 3;
  const auto model = std::make_shared<Altered>(
      waypoint_model(odd_waypoint(32)),
      [](Network& network) {
        network.rings = {{.window = 7, .sinks = 2}, {.window = 4}};
      },
      kChunk);
  Engine engine = make_engine(model), cpu = make_cpu_engine(model);
  World world(engine, 1, kSampling), other(engine, 2, kSampling);
  const size_t size = model->sample_shape().size();
  engine.prompt(world, random_values(model->frames_per_step() * model->frame_shape().size(), 1),
                std::vector<Action>(1));
  for (int step = 1; step < 5; ++step) {
    CHECK(world.steps_committed() == step);
    Floats noise = random_values(kChunk * size, step);
    World alone(engine, world.save()), changed = world.fork(), on_cpu(cpu, world.save());
    const Step expected = step_worlds(engine, {{&alone, {}, noise}})[0];
    CHECK(
        same_bits(step_worlds(engine, {{&other}, {&world, {}, noise}})[1].values, expected.values));
    CHECK(
        error_between(expected.latents, step_worlds(cpu, {{&on_cpu, {}, noise}})[0].latents).norm <=
        frame_tolerance());
    for (float& value : std::span(noise).last(size)) value = -value;
    const Floats latents = step_worlds(engine, {{&changed, {}, noise}})[0].latents;
    CHECK_FALSE(same_bits(std::span(latents).first(size), std::span(expected.latents).first(size)));
  }
}

void check_buffers(const ModelPointer& model) {
  std::unique_ptr<Backend> owned = make_backend(model->network());
  Backend& backend = *owned;
  Engine engine(model, std::move(owned));
  World world(engine, 1, kSampling), without = world.fork(), on_device = world.fork();
  const Step expected = step_worlds(engine, {{&world}})[0];
  CHECK(expected.result.finite);
  CHECK(std::ranges::equal(expected.pixels, expected.values, {}, {}, display_byte));

  const size_t size = expected.values.size();
  const auto pixels = backend.allocate(size), values = backend.allocate(size * sizeof(float));
  const FrameBuffers buffers = {{static_cast<uint8_t*>(pixels.get()), size},
                                {static_cast<float*>(values.get()), size},
                                Memory::kDevice};
  engine.step(std::vector<StepRequest>{{&without}, {.world = &on_device, .frames = buffers}});
  Step copied = {Floats(size), {}, std::vector<uint8_t>(size), {}};
  backend.copy(copied.pixels.data(), pixels.get(), size);
  backend.copy(copied.values.data(), values.get(), size * sizeof(float));
  CHECK(same_bits(copied.values, expected.values));
  CHECK(copied.pixels == expected.pixels);
  CHECK(same_bits(next_frame(engine, without, 0), next_frame(engine, world, 0)));

  Floats noise(model->sample_shape().size());
  noise.back() = INFINITY;
  const auto results = engine.step(std::vector<StepRequest>{{&world}, {&without, {}, noise}});
  CHECK(results[0].finite);
  CHECK_FALSE(results[1].finite);
}

TEST_CASE("frames go to the caller's buffers on the host or the device, or nowhere") {
  SUBCASE("pixels") {
    check_buffers(toy_model(2, 32, [](toy_wm::Spec&) {}));
  }
  SUBCASE("latents") { check_buffers(waypoint_model(odd_waypoint(32))); }
}

}  // namespace
}  // namespace worldgen::test
