#pragma once

#include <optional>
#include <tuple>

#include "core/backend.h"
#include "gpu/caches.h"
#include "gpu/workspace.h"

namespace worldgen::gpu {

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

// The two ends of a step: what crosses between host and device, and the kernels that carry it.
class Exchange {
 public:
  Exchange(const Program& program, Stream& stream, Constants& constants, Workspace& workspace,
           const Caches& caches);

  int lanes() const { return memory_.lanes; }
  size_t lane_bytes() const { return sizeof(Lane) + 2 * table_size() * sizeof(float); }
  // Makes room here and in the workspace, which moves both.
  void reserve(int lanes);
  // Writes a batch where begin_frame() will read it.
  void stage(const StepBatch& batch, const StepShape& shape);
  Batch batch(const StepShape& shape) const;

  void begin_frame(const StepShape& shape);
  void move_keys(const StepShape& shape);
  void advance_sample(const StepShape& shape, std::optional<float> step_size, bool deliver);

  Rows<float> sample(size_t lane) const;  // on the device, a row for each pixel
  StepOutput samples(size_t worlds) const;  // on the host, once they are delivered

 private:
  struct Memory {
    int lanes = 0;
    PinnedMemory host_lanes, starts, controls, values, pixels;
    DeviceMemory device_lanes;
    DeviceMemory rotations;  // [lanes, sin and cos, tokens, head_size], if keys are rotated once
  };

  size_t sample_size() const { return program_.buffer(program_.sample).size(); }
  size_t table_size() const { return static_cast<size_t>(program_.tokens) * program_.head_size; }
  Rows<float> controls() const;
  Rows<float> row_per_lane(BufferId buffer) const;
  void point_at_tables(Lane& lane, size_t index) const;
  void stage_controls(const Controls& reading, size_t index) const;

  const Program& program_;
  Stream& stream_;
  Workspace& workspace_;
  const Caches& caches_;
  const double* token_angles_ = nullptr;  // these two where keys are rotated once
  const double* frame_angles_ = nullptr;
  const float* sin_ = nullptr;  // these three where they are not
  const float* cos_ = nullptr;
  const LayerView* device_layers_ = nullptr;
  Memory memory_;
};

}  // namespace worldgen::gpu
