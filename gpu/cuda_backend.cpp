#include "gpu/cuda_backend.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

#include "gpu/compiled_program.h"
#include "gpu/loader.h"

namespace worldgen::gpu {
namespace {

static_assert(std::extent_v<decltype(Lane::rings)> == kMaxRings);

// Makes the device current, for the members that are constructed after it.
cudaDeviceProp open_device(int device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "describing the GPU");
  if (properties.major < 8) {
    throw Unavailable(fmt::format("the {} has compute capability {}.{}; bf16 needs 8.0",
                                  properties.name, properties.major, properties.minor));
  }
  const cudaError_t status = cudaSetDevice(device);
  if (status != cudaSuccess) throw Unavailable(cudaGetErrorString(status));
  return properties;
}

// Batches are padded to one of eight sizes between powers of two, which bounds the graphs.
int padded_worlds(size_t worlds) {
  return round_up(static_cast<int>(worlds), static_cast<int>(std::bit_floor(worlds / 8 | 1)));
}

// What a graph is captured for.
struct StepShape {
  ScheduleId schedule = 0;
  int worlds = 0, lanes_per_world = 0;

  int lanes() const { return worlds * lanes_per_world; }
  bool operator<(const StepShape& other) const {
    return std::tie(schedule, worlds, lanes_per_world) <
           std::tie(other.schedule, other.worlds, other.lanes_per_world);
  }
};

// What crosses between host and device in a step.
struct Exchange {
  int lanes = 0;
  PinnedMemory host_lanes, starts, values, pixels;
  DeviceMemory device_lanes;
  DeviceMemory rotations;  // [lanes, sin and cos, tokens, head_size], if keys are rotated once
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Program& program, int device)
      : program_(program),
        device_(device),
        properties_(open_device(device)),
        stream_({properties_.multiProcessorCount,
                 static_cast<int>(properties_.sharedMemPerBlockOptin)}),
        constants_(stream_),
        workspace_(program),
        caches_(program, stream_, constants_),
        compiled_(program, stream_, constants_, workspace_, caches_) {
    if (rotates_once()) {
      frequencies_ = constants_.upload(program.rotation.frequencies);
    } else {
      sin_ = constants_.upload(program.rotation.sin);
      cos_ = constants_.upload(program.rotation.cos);
      device_layers_ = constants_.upload(caches_.layers());
    }
  }

  DeviceInfo device() const override {
    return {fmt::format("cuda:{}", device_), properties_.name, "bf16"};
  }

  MemoryUse memory() const override {
    select();
    size_t available = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&available, &total), "asking for free memory");
    const size_t lane_bytes = sizeof(Lane) + 2 * frame_table_size() * sizeof(float);
    return {.weights = constants_.bytes(),
            .caches = caches_.bytes_in_use(),
            .scratch = workspace_.bytes() + static_cast<size_t>(exchange_.lanes) * lane_bytes,
            .per_cache = caches_.bytes_each(),
            .per_lane_scratch = workspace_.bytes_for(kMaxTileRows) / kMaxTileRows + lane_bytes,
            .available = available + caches_.bytes_unused()};
  }

  ScheduleId add_schedule(Schedule schedule) override {
    select();
    std::vector<DevicePass> passes;
    for (const Pass& pass : schedule.passes) passes.push_back(compiled_.upload(pass));
    schedules_.push_back(std::move(passes));
    return static_cast<ScheduleId>(schedules_.size()) - 1;
  }

  CacheId create_cache() override {
    select();
    return caches_.create();
  }
  void destroy_cache(CacheId cache) override { caches_.destroy(cache); }
  KeyForm key_form() const override { return caches_.key_form(); }
  void read_cache(CacheId cache, int layer, int slot, CacheSlot out) override {
    select();
    caches_.read(cache, layer, slot, out);
  }
  void write_cache(CacheId cache, int layer, int slot, std::span<const float> keys,
                   std::span<const float> values) override {
    select();
    caches_.write(cache, layer, slot, keys, values);
  }

  StepOutput step(const StepBatch& batch) override {
    const StepShape shape = stage(batch);
    Graph& graph = graphs_[shape];
    if (!graph) graph = stream_.capture([&] { launch_step(shape, {}); });
    stream_.run(graph);
    stream_.wait();
    const size_t size = batch.worlds.size() * sample_size();
    return {{static_cast<const float*>(exchange_.values.get()), size},
            {static_cast<const uint8_t*>(exchange_.pixels.get()), size}};
  }

  // Timers between kernels would stop them overlapping, so each kind runs as a graph of its own.
  std::vector<OperationTime> profile(const StepBatch& batch) override {
    step(batch);
    const StepShape shape = stage(batch);
    std::vector<std::string_view> kinds = {kSampler};
    if (!rotates_once()) kinds.push_back(kMoveKeys);
    for (const Operation& operation : program_.operations) {
      const std::string_view name = operation_name(operation);
      if (std::ranges::find(kinds, name) == kinds.end()) kinds.push_back(name);
    }
    std::vector<OperationTime> times;
    for (const std::string_view kind : kinds) {
      int calls = 0;
      const Graph graph = stream_.capture([&] { calls = launch_step(shape, kind); });
      times.push_back({std::string(kind), calls, stream_.seconds_to_run(graph)});
    }
    return times;
  }

  void run_prefix(const StepBatch& batch, size_t operations) override {
    const StepShape shape = stage(batch);
    stream_.separate();
    begin_frame(shape);
    if (!rotates_once()) move_keys(shape);
    for (size_t i = 0; i < operations; ++i) {
      compiled_.launch(i, passes_of(shape).front(), batch_of(shape));
    }
    stream_.wait();
  }

  std::vector<float> read_buffer(BufferId buffer) override {
    select();
    return workspace_.read(stream_, buffer, staged_lanes_);
  }

 private:
  static constexpr std::string_view kSampler = "sampler";
  static constexpr std::string_view kMoveKeys = "move_keys";

  void select() const { check(cudaSetDevice(device_), "selecting the GPU"); }
  bool rotates_once() const { return caches_.key_form() == KeyForm::kRotated; }
  size_t sample_size() const { return program_.buffer(program_.sample).size(); }
  size_t frame_table_size() const {
    return static_cast<size_t>(program_.tokens) * static_cast<size_t>(program_.head_size);
  }
  const std::vector<DevicePass>& passes_of(const StepShape& shape) const {
    return schedules_.at(static_cast<size_t>(shape.schedule));
  }
  Lane* device_lanes() const { return static_cast<Lane*>(exchange_.device_lanes.get()); }
  Batch batch_of(const StepShape& shape) const {
    return {device_lanes(), shape.lanes(), program_.tokens};
  }
  Rows<float> row_per_lane(BufferId buffer) const {
    return {workspace_.floats(buffer).data, static_cast<int>(sample_size())};
  }

  void reserve(int lanes) {
    if (lanes <= exchange_.lanes) return;
    graphs_.clear();  // they hold addresses that are about to change
    exchange_ = {};
    workspace_.reserve(stream_, lanes);
    const auto count = static_cast<size_t>(lanes);
    exchange_ = {lanes,
                 allocate_pinned(count * sizeof(Lane)),
                 allocate_pinned(count * sample_size() * sizeof(float)),
                 allocate_pinned(count * sample_size() * sizeof(float)),
                 allocate_pinned(count * sample_size()),
                 allocate_device(count * sizeof(Lane)),
                 allocate_device(count * 2 * frame_table_size() * sizeof(float))};
  }

  void point_at_tables(Lane& lane, size_t index) const {
    if (rotates_once()) {
      lane.sin = static_cast<float*>(exchange_.rotations.get()) + 2 * index * frame_table_size();
      lane.cos = lane.sin + frame_table_size();
    } else {
      const auto place = static_cast<size_t>(lane.rings[0].visible_slots - 1);
      lane.sin = sin_ + place * frame_table_size();
      lane.cos = cos_ + place * frame_table_size();
    }
  }

  // Writes a batch where the first kernel will read it.
  StepShape stage(const StepBatch& batch) {
    select();
    const size_t per_world = batch.lanes_per_world();
    const StepShape shape{batch.schedule, padded_worlds(batch.worlds.size()),
                          static_cast<int>(per_world)};
    reserve(shape.lanes());
    staged_lanes_ = static_cast<int>(batch.lanes.size());
    for (size_t index = 0; index < static_cast<size_t>(shape.lanes()); ++index) {
      Lane lane;
      if (index < batch.lanes.size()) {
        const LaneStep& step = batch.lanes[index];
        const WorldStep& world = batch.worlds[index / per_world];
        lane = {.cache = caches_.address(step.cache),
                .frame = step.frame,
                .seed = world.seed,
                .noise_index = world.noise_index,
                .rings = {step.rings[0], step.rings[1]},
                .action = step.action,
                .guidance = world.guidance,
                .has_start = world.start != nullptr,
                .continues_clip = step.continues_clip};
        if (lane.has_start && index % per_world == 0) {
          std::copy_n(
              world.start, sample_size(),
              static_cast<float*>(exchange_.starts.get()) + index / per_world * sample_size());
        }
      }
      point_at_tables(lane, index);
      static_cast<Lane*>(exchange_.host_lanes.get())[index] = lane;
    }
    return shape;
  }

  // Later kernels read lanes, tables and past keys before they wait, so these two overlap nothing.
  void begin_frame(const StepShape& shape) {
    launch_begin_frame(
        stream_, {static_cast<const Lane*>(exchange_.host_lanes.get()),
                  static_cast<const float*>(exchange_.starts.get()), device_lanes(),
                  row_per_lane(program_.sample), shape.lanes(), shape.lanes_per_world, frequencies_,
                  program_.tokens, program_.head_size});
    stream_.separate();
  }

  void move_keys(const StepShape& shape) {
    const std::vector<LayerView>& layers = caches_.layers();
    launch_move_keys(stream_,
                     {device_layers_, static_cast<int>(layers.size()), sin_, cos_, batch_of(shape)},
                     std::ranges::max(layers, {}, &LayerView::ring_tokens));
    stream_.separate();
  }

  void advance_sample(const StepShape& shape, const DevicePass& pass, bool last) {
    launch_advance_sample(
        stream_, {device_lanes(), row_per_lane(program_.sample),
                  pass.cache_only ? Rows<float>{} : row_per_lane(program_.velocity), shape.worlds,
                  shape.lanes_per_world, pass.step_size,
                  last ? static_cast<float*>(exchange_.values.get()) : nullptr,
                  static_cast<uint8_t*>(exchange_.pixels.get())});
  }

  // Launches a whole step, or only its operations of one kind, and returns how many.
  int launch_step(const StepShape& shape, std::string_view only) {
    int calls = 0;
    const auto wanted = [&](std::string_view kind) {
      const bool included = only.empty() || kind == only;
      calls += included ? 1 : 0;
      return included;
    };
    if (wanted(kSampler)) begin_frame(shape);
    if (!rotates_once() && wanted(kMoveKeys)) move_keys(shape);
    for (const DevicePass& pass : passes_of(shape)) {
      const size_t count = pass.cache_only ? program_.cache_operations : program_.operations.size();
      for (size_t i = 0; i < count; ++i) {
        if (wanted(operation_name(program_.operations[i]))) {
          compiled_.launch(i, pass, batch_of(shape));
        }
      }
      const bool last = &pass == &passes_of(shape).back();
      if ((last || !pass.cache_only) && wanted(kSampler)) advance_sample(shape, pass, last);
    }
    return calls;
  }

  const Program& program_;
  int device_;
  cudaDeviceProp properties_;
  Stream stream_;
  Constants constants_;
  Workspace workspace_;
  Caches caches_;
  CompiledProgram compiled_;
  const double* frequencies_ = nullptr;
  const float* sin_ = nullptr;
  const float* cos_ = nullptr;
  const LayerView* device_layers_ = nullptr;
  std::vector<std::vector<DevicePass>> schedules_;
  Exchange exchange_;
  int staged_lanes_ = 0;
  std::map<StepShape, Graph> graphs_;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(const Program& program, int device) {
  return std::make_unique<CudaBackend>(program, device);
}

}  // namespace worldgen::gpu
