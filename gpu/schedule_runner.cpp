#include "gpu/schedule_runner.h"

#include <algorithm>
#include <bit>

namespace worldgen::gpu {

ScheduleRunner::ScheduleRunner(const Network& network, Device& device,
                               const std::vector<KernelChoice>& choices, Constants& constants,
                               Workspace& workspace, States& states)
    : network_(network),
      device_(device),
      stream_(device.stream()),
      workspace_(workspace),
      states_(states),
      table_(network, stream_, constants),
      lowered_(
          Lowering(network, choices, stream_, constants, workspace, states, table_).lower_all()),
      ropes_(constants.upload(states.ropes())) {}

ScheduleRunner::~ScheduleRunner() {
  device_.withdraw(this);
  cudaStreamSynchronize(stream_.get());  // a cache pass may be running
}

void ScheduleRunner::catch_up() {
  select_device(device_.index());
  device_.launch_deferred(this);
  held_.reset();
}

ScheduleId ScheduleRunner::add(const Schedule& schedule) {
  catch_up();
  LoadedSchedule loaded{
      ports_of(network_, schedule), {}, plan_shared_pass(network_, schedule, table_)};
  for (const Pass& pass : schedule.passes)
    loaded.passes.push_back(table_.upload(pass, network_.actions));
  schedules_.push_back(std::move(loaded));
  return static_cast<ScheduleId>(schedules_.size()) - 1;
}

void ScheduleRunner::run(const StepBatch& batch) {
  const bool holds = batch.next_step_follows && schedules_.at(batch.schedule).shared &&
                     batch.sequences.size() == 1 && batch.sequences[0].device_action == nullptr;
  const std::optional<HeldPass> earlier =
      holds && held_ && held_->schedule == batch.schedule && device_.withdraw(this) ? held_
                                                                                    : std::nullopt;
  RunShape shape = begin(batch, branch_count(batch), holds);
  shape.shares = earlier.has_value();
  if (earlier) begin_shared_pass(earlier->sequence);
  RunGraphs& graphs = graphs_[shape];
  if (!graphs.to_outputs) {
    const auto& [ports, passes, shared] = schedules_[shape.schedule];
    const size_t split = ports.passes_before_outputs;
    graphs.to_outputs = capture(shape, 0, split);
    if (split < passes.size()) graphs.rest = capture(shape, split, passes.size());
  }
  stream_.run(graphs.to_outputs);
  device_.mark_outputs();
  if (holds) held_ = {batch.schedule, first_staged_};
  if (graphs.rest) device_.defer({&graphs.rest, this, holds});
}

// Timers between kernels would stop them overlapping, so each kind runs as a graph of its own.
std::vector<OperationTime> ScheduleRunner::profile(const StepBatch& batch) {
  const RunShape shape = begin(batch, 1);
  const size_t passes = schedules_[shape.schedule].passes.size();
  launch_passes(shape, 0, 0, passes, {});
  std::vector<std::string_view> kinds = {SamplerStep::kName, record::MoveKeys::kName};
  for (const Operation& operation : network_.operations) {
    if (std::ranges::count(kinds, operation_name(operation)) == 0)
      kinds.push_back(operation_name(operation));
  }
  std::vector<OperationTime> times;
  for (const std::string_view kind : kinds) {
    int calls = 0;
    const Graph graph =
        stream_.capture([&] { calls = launch_passes(shape, 0, 0, passes, {.only = kind}); });
    if (calls > 0) times.push_back({std::string(kind), calls, stream_.seconds_to_run(graph)});
  }
  finish();
  return times;
}

void ScheduleRunner::run_through(const StepBatch& batch, size_t operation) {
  const RunShape shape = begin(batch, 1);
  launch_passes(shape, 0, 0, schedules_[shape.schedule].passes.size(), {.last = operation});
  finish();
}

void ScheduleRunner::finish() {
  device_.mark_outputs();
  device_.wait();
}

// Attention is bound by exponentials, and the GEMMs between by latency and memory. In two
// branches, one's kernels fill the gaps and the idle units of the other's.
int ScheduleRunner::branch_count(const StepBatch& batch) const {
  const bool may = !network_.layers.empty() && !stream_.is_lent() &&
                   batch.sequences.size() > batch.group_size() &&
                   std::ranges::none_of(batch.sequences, &SequenceStep::continues_clip);
  return may && std::ssize(batch.sequences) * network_.layer(0).heads >=
                     int64_t{2} * stream_.limits().multiprocessors
             ? 2
             : 1;
}

void ScheduleRunner::reserve(const RunShape& shape, int branch) {
  // The two sequences of a shared pass follow the run's own.
  const int total = shape.holds ? 3 : shape.first_sequence(shape.branches);
  const int own = shape.holds ? 2 : shape.sequences(branch);
  workspace_.select(branch);
  if (own <= workspace_.sequences() && total <= room_) return;
  stream_.wait();
  graphs_.clear();  // they hold addresses that are about to change
  workspace_.reserve(stream_, own);
  if (total <= room_) return;
  sequences_ = allocate_device(total * sequence_bytes());
  room_ = total;
}

// The RoPE tables follow the sequences in one allocation.
Batch ScheduleRunner::batch_of(int first, int count) const {
  auto* sequences = static_cast<Sequence*>(sequences_.get());
  const Rows<float> tables{reinterpret_cast<float*>(sequences + room_), states_.rope_floats()};
  return {sequences + first, count, 0, {tables.at(first, 0), tables.stride}};
}
Batch ScheduleRunner::batch_of(const RunShape& shape, int branch) const {
  return batch_of(shape.first_sequence(branch), shape.sequences(branch));
}

BeginRun ScheduleRunner::begin_job(const Sequence* staged, const Batch& part) const {
  return {staged, const_cast<Sequence*>(part.sequences),    part.sequence_count, {},
          ropes_, static_cast<int>(states_.ropes().size()), part.rope_tables};
}

void ScheduleRunner::view_ports(const std::vector<Port>& ports, std::span<PortView> views) const {
  for (const Port& port : ports) {
    const BufferShape& shape = network_.buffer(port.buffer);
    views[port.slot] = {workspace_.floats(port.buffer), shape.channels, shape.rows(), port.noise,
                        port.first_noise};
  }
}

// Brings a batch and its inputs to the device. That is outside the graph, as their addresses
// change. Batches are padded to one of eight sizes between powers of two, which bounds the
// graphs.
RunShape ScheduleRunner::begin(const StepBatch& batch, int branches, bool holds) {
  catch_up();
  const size_t groups = batch.sequences.size() / batch.group_size() / batch.chunk;
  const RunShape shape{
      batch.schedule,
      round_up(static_cast<int>(groups), static_cast<int>(std::bit_floor(groups / 8 | 1))),
      static_cast<int>(batch.group_size()),
      batch.chunk,
      branches,
      holds};
  for (int branch = 0; branch < branches; ++branch) reserve(shape, branch);
  const SchedulePorts& ports = schedules_.at(shape.schedule).ports;
  Sequence* staged =
      device_.stage(network_, ports, batch.sequences, shape.first_sequence(branches));
  staged_sequences_ = static_cast<int>(batch.sequences.size());
  for (int i = 0; i < staged_sequences_; ++i)
    staged[i].state = states_.address(batch.sequences[i].state);
  first_staged_ = staged[0];

  for (int branch = branches - 1; branch >= 0; --branch) {
    workspace_.select(branch);
    BeginRun job = begin_job(staged + shape.first_sequence(branch), batch_of(shape, branch));
    view_ports(ports.inputs, job.inputs);
    launch_begin_run(stream_, job);
  }
  return shape;
}

void ScheduleRunner::begin_shared_pass(const Sequence& held) {
  Sequence* staged = device_.stage(network_, {}, {}, 2);
  staged[0] = with_spare_slots(first_staged_, network_);
  staged[1] = as_second_row(held);
  launch_begin_run(stream_, begin_job(staged, batch_of(1, 2)));
}

// To the second sequence's rows, where the next run leaves it alone.
void ScheduleRunner::carry(BufferId buffer) {
  const int rows = network_.buffer(buffer).rows();
  View second = workspace_.view(buffer);
  second.data = workspace_.floats(buffer).at(rows, 0);
  launch_map_elements(stream_, {workspace_.view(buffer), second, rows, Function::kCopy, 1});
}

Graph ScheduleRunner::capture(const RunShape& shape, size_t first, size_t end) {
  constexpr int kRowsThatFill = 4096;  // fewer do best with half the device for each branch
  const bool divides =
      shape.branches > 1 &&
      shape.first_sequence(shape.branches) * network_.layer(0).tokens < kRowsThatFill;
  return stream_.capture([&] {
    stream_.branch(shape.branches, divides,
                   [&](int branch) { launch_passes(shape, branch, first, end, {}); });
  });
}

// Launches the selected operations of passes [first, end), and returns how many there were.
int ScheduleRunner::launch_passes(const RunShape& shape, int branch, size_t first, size_t end,
                                  Selection selection) {
  const auto& [ports, passes, shared] = schedules_[shape.schedule];
  workspace_.select(branch);
  int calls = 0;
  const auto wanted = [&](std::string_view kind) {
    const bool included = selection.only.empty() || kind == selection.only;
    calls += included ? 1 : 0;
    return included;
  };
  for (size_t index = first; index < end; ++index) {
    const bool is_shared = shared && shape.shares && index == shared->index;
    LaunchContext context{stream_,
                          workspace_,
                          table_,
                          is_shared ? shared->both : passes[index],
                          batch_of(shape, branch),
                          shape.guided_size,
                          shape.chunk};
    for (const Record& record : lowered_.prologue) {
      if (index == 0 && wanted(record::MoveKeys::kName)) launch(record, context);
    }
    const Program& program = *passes[index].program;
    for (size_t i = program.first; i < program.end; ++i) {
      if (!wanted(operation_name(network_.operations[i]))) continue;
      const LoweredOperation& operation = lowered_.operations[i];
      if (is_shared) context.batch = batch_of(1, i < shared->end ? 2 : 1);
      for (const Record& record : operation.records) launch(record, context);
      if (operation.finish && (i + 1 == program.end || i == selection.last))
        launch(*operation.finish, context);
      if (i == selection.last) return calls;
    }
    if (index + 1 == ports.passes_before_outputs && !ports.outputs.empty() &&
        wanted(SamplerStep::kName)) {
      StoreOutputs job{context.batch, {}};
      view_ports(ports.outputs, job.outputs);
      launch_store_outputs(stream_, job);
      if (shared && shape.holds)
        std::ranges::for_each(shared->carried, [&](BufferId id) { carry(id); });
    }
  }
  return calls;
}

}  // namespace worldgen::gpu
