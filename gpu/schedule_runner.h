#pragma once

#include <map>
#include <optional>
#include <vector>

#include "gpu/device.h"
#include "gpu/lowering/lowering.h"
#include "gpu/lowering/shared_pass.h"

namespace worldgen::gpu {

// What a graph is captured for. Its branches are runs of groups that go through it side by side.
struct RunShape {
  ScheduleId schedule = 0;
  int groups = 0;  // a group is a sequence, a guided pair or a chunk
  int guided_size = 1, chunk = 1;
  int branches = 1;
  bool holds = false;   // its cache pass back, for the next run; see shared_pass.h
  bool shares = false;  // a pass with the one that the last run held back

  int first_sequence(int branch) const { return groups * branch / branches * guided_size * chunk; }
  int sequences(int branch) const { return first_sequence(branch + 1) - first_sequence(branch); }
  auto operator<=>(const RunShape&) const = default;
};

// Runs each of a network's schedules as a CUDA graph of its records. See Backend for the calls.
class ScheduleRunner {
 public:
  // All of these must outlive it.
  ScheduleRunner(const Network& network, Device& device, const std::vector<KernelChoice>& choices,
                 Constants& constants, Workspace& workspace, States& states);
  ScheduleRunner(const ScheduleRunner&) = delete;
  ScheduleRunner& operator=(const ScheduleRunner&) = delete;
  ~ScheduleRunner();

  size_t sequence_bytes() const { return sizeof(Sequence) + states_.rope_floats() * sizeof(float); }
  size_t bytes() const { return room_ * sequence_bytes(); }
  int staged_sequences() const { return staged_sequences_; }  // of the last batch

  // Selects the device and starts any cache pass that is held back. All other work must follow
  // this.
  void catch_up();

  ScheduleId add(const Schedule& schedule);
  void run(const StepBatch& batch);
  std::vector<OperationTime> profile(const StepBatch& batch);
  void run_through(const StepBatch& batch, size_t operation);

 private:
  struct LoadedSchedule {
    SchedulePorts ports;
    std::vector<DevicePass> passes;
    std::optional<SharedPass> shared;
  };

  struct HeldPass {
    ScheduleId schedule;
    Sequence sequence;
  };

  struct RunGraphs {
    Graph to_outputs, rest;
  };

  struct Selection {
    std::string_view only = {};  // one kind of operation
    std::optional<size_t> last = {};
  };

  void finish();
  int branch_count(const StepBatch& batch) const;
  void reserve(const RunShape& shape, int branch);
  Batch batch_of(int first, int count) const;
  Batch batch_of(const RunShape& shape, int branch) const;
  BeginRun begin_job(const Sequence* staged, const Batch& part) const;
  void view_ports(const std::vector<Port>& ports, std::span<PortView> views) const;
  RunShape begin(const StepBatch& batch, int branches, bool holds = false);
  void begin_shared_pass(const Sequence& held);
  void carry(BufferId buffer);
  Graph capture(const RunShape& shape, size_t first, size_t end);
  int launch_passes(const RunShape& shape, int branch, size_t first, size_t end,
                    Selection selection);

  const Network& network_;
  Device& device_;
  Stream& stream_;
  Workspace& workspace_;
  States& states_;
  AdaLnTable table_;
  LoweredNetwork lowered_;
  const RopeAngles* ropes_;
  std::vector<LoadedSchedule> schedules_;
  DeviceMemory sequences_;
  int room_ = 0, staged_sequences_ = 0;
  Sequence first_staged_;
  std::map<RunShape, RunGraphs> graphs_;
  std::optional<HeldPass> held_;  // what the device has deferred, if the next run may share it
};

}  // namespace worldgen::gpu
