#include "gpu/exchange.h"

#include <algorithm>
#include <type_traits>

#include "gpu/kernels/launches.h"
#include "gpu/planner.h"

namespace worldgen::gpu {

static_assert(std::extent_v<decltype(Lane::rings)> == kMaxRings);

Exchange::Exchange(const Program& program, Stream& stream, Constants& constants,
                   Workspace& workspace, const Caches& caches)
    : program_(program), stream_(stream), workspace_(workspace), caches_(caches) {
  const Rotation& rotation = program.rotation;
  if (caches.key_form() == KeyForm::kUnpositioned) {
    sin_ = constants.upload(rotation.sin);
    cos_ = constants.upload(rotation.cos);
    device_layers_ = constants.upload(caches.layers());
    return;
  }
  std::vector<double> token_angles = rotation.token_angles;
  std::vector<double> frame_angles = rotation.frame_angles;
  if (!rotation.absolute()) {
    for (int token = 0; token < program.tokens; ++token) {
      for (const double each : rotation.frequencies) token_angles.push_back(token * each);
    }
    for (const double each : rotation.frequencies) frame_angles.push_back(program.tokens * each);
  }
  token_angles_ = constants.upload(token_angles);
  frame_angles_ = constants.upload(frame_angles);
}

void Exchange::reserve(int lanes) {
  if (lanes <= memory_.lanes) return;
  memory_ = {};
  const auto count = static_cast<size_t>(lanes);
  const size_t control_bytes = count * control_stride() * sizeof(float);
  memory_ = {lanes,
             allocate_pinned(count * sizeof(Lane)),
             allocate_pinned(count * sample_size() * sizeof(float)),
             control_bytes == 0 ? nullptr : allocate_pinned(control_bytes),
             allocate_pinned(count * sample_size() * sizeof(float)),
             program_.codec ? nullptr : allocate_pinned(count * sample_size()),
             allocate_device(count * sizeof(Lane)),
             allocate_device(count * 2 * table_size() * sizeof(float))};
}

int Exchange::control_stride() const {
  return program_.controls ? workspace_.stride(*program_.controls) : 0;
}

Rows<float> Exchange::row_per_lane(BufferId buffer) const {
  return {workspace_.floats(buffer).data, static_cast<int>(sample_size())};
}

Rows<float> Exchange::sample(size_t lane) const {
  const Rows<float> all = workspace_.floats(program_.sample);
  return {all.data + lane * sample_size(), all.stride};
}

StepOutput Exchange::samples(size_t worlds) const {
  const size_t size = worlds * sample_size();
  return {{static_cast<const float*>(memory_.values.get()), size},
          {static_cast<const uint8_t*>(memory_.pixels.get()), memory_.pixels ? size : 0}};
}

Batch Exchange::batch(const StepShape& shape) const {
  return {static_cast<Lane*>(memory_.device_lanes.get()) + shape.first_lane(), shape.lanes(),
          program_.tokens,
          static_cast<float*>(memory_.rotations.get()) + 2 * table_size() * shape.first_lane()};
}

void Exchange::point_at_tables(Lane& lane, size_t index) const {
  if (caches_.key_form() == KeyForm::kRotated) {
    lane.sin = static_cast<float*>(memory_.rotations.get()) + 2 * index * table_size();
    lane.cos = lane.sin + table_size();
  } else {
    const auto place = static_cast<size_t>(lane.rings[0].place(lane.rings[0].write_slot));
    lane.sin = sin_ + place * table_size();
    lane.cos = cos_ + place * table_size();
  }
}

void Exchange::stage_controls(const Controls& reading, size_t index) const {
  if (!program_.controls) return;
  const int size = program_.buffer(*program_.controls).channels;
  const int stride = control_stride();
  float* row = static_cast<float*>(memory_.controls.get()) + index * stride;
  for (int i = 0; i < stride; ++i) row[i] = i < size ? reading.element(i, size) : 0;
}

void Exchange::stage(const StepBatch& batch, const StepShape& shape) {
  const size_t per_world = batch.lanes_per_world();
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
              .retention_slot = step.retention_slot,
              .guidance = world.guidance,
              .has_start = world.start != nullptr,
              .continues_clip = step.continues_clip};
      if (index % per_world == 0) connect_cockpit(world.pilot, lane);
      if (lane.has_start && index % per_world == 0) {
        std::copy_n(world.start, sample_size(),
                    static_cast<float*>(memory_.starts.get()) + index / per_world * sample_size());
      }
    }
    stage_controls(index < batch.lanes.size() ? batch.lanes[index].controls : Controls{}, index);
    point_at_tables(lane, index);
    static_cast<Lane*>(memory_.host_lanes.get())[index] = lane;
  }
}

// Later kernels read lanes, tables and past keys before they wait, so these two overlap nothing.
void Exchange::begin_frame(const StepShape& shape) {
  const size_t first = shape.first_lane();
  launch_begin_frame(
      stream_, {static_cast<const Lane*>(memory_.host_lanes.get()) + first,
                static_cast<const float*>(memory_.starts.get()) + shape.first_world * sample_size(),
                static_cast<Lane*>(memory_.device_lanes.get()) + first,
                row_per_lane(program_.sample), shape.lanes(), shape.lanes_per_world,
                static_cast<const float*>(memory_.controls.get()) + first * control_stride(),
                program_.controls ? workspace_.floats(*program_.controls) : Rows<float>{},
                token_angles_, frame_angles_, program_.tokens, program_.head_size});
  stream_.separate();
}

void Exchange::move_keys(const StepShape& shape) {
  const std::vector<LayerView>& layers = caches_.layers();
  launch_move_keys(stream_,
                   {device_layers_, static_cast<int>(layers.size()), sin_, cos_, batch(shape)},
                   std::ranges::max(layers, {}, &LayerView::ring_tokens));
  stream_.separate();
}

void Exchange::advance_sample(const StepShape& shape, const DevicePass& pass, bool deliver) {
  const size_t first = shape.first_world * sample_size();
  launch_advance_sample(
      stream_, {batch(shape).lanes, row_per_lane(program_.sample),
                pass.cache_only ? Rows<float>{} : row_per_lane(program_.velocity), shape.worlds,
                shape.lanes_per_world, pass.sample_weight, pass.step_size,
                deliver ? static_cast<float*>(memory_.values.get()) + first : nullptr,
                memory_.pixels ? static_cast<uint8_t*>(memory_.pixels.get()) + first : nullptr});
}

}  // namespace worldgen::gpu
