// The CUDA module: a back end that runs each schedule as a graph of its records.

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>

#include "core/program/memory_check.h"
#include "gpu/device.h"
#include "gpu/lowering/lowering.h"
#include "gpu/lowering/shared_pass.h"
#include "gpu/module.h"

namespace worldgen::gpu {
namespace {

// Throws before anything is allocated.
Precision checked(const Network& network, Device& device, Precision precision) {
  validate(network);
  const cudaDeviceProp& card = device.properties();
  if ((precision.fp8_linear || precision.fp8_attention) && !device.stream().limits().fp8) {
    throw Unavailable(
        card.major * 10 + card.minor < 89
            ? fmt::format("fp8 needs compute capability 8.9, as in an RTX 40, and the {} has {}.{}",
                          card.name, card.major, card.minor)
            : "this build has no fp8 for the card; build with CUDA 12.4 or later, and with "
              "compute_89 or later in WORLDGEN_CUDA_TARGETS");
  }
  MemoryUse needed = footprint_of(network, precision);
  needed.available = free_device_bytes();
  check_memory(needed, fmt::format("the {}", card.name));
  return precision;
}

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

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Network& network, std::shared_ptr<Device> device, Precision precision)
      : is_first_(device.use_count() == 1),
        device_(std::move(device)),
        network_(network),
        precision_(checked(network, *device_, precision)),
        stream_(device_->stream()),
        constants_(stream_),
        choices_(choose_kernels(network, precision, stream_.limits().shared_bytes)),
        workspace_(network, choices_),
        states_(network, precision, stream_, constants_),
        table_(network, stream_, constants_),
        lowered_(Lowering(network, choices_, stream_, constants_, workspace_, states_, table_)
                     .lower_all()),
        ropes_(constants_.upload(states_.ropes())),
        weight_bytes_(mean_weight_bytes(network, precision)),
        scratch_each_(workspace_.bytes_for(kMaxTileRows) / kMaxTileRows + sequence_bytes()) {}

  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;

  ~CudaBackend() override {
    device_->forget_deferred(this);
    cudaStreamSynchronize(stream_.get());  // a cache pass may be running
  }

  std::unique_ptr<Backend> load(const Network& network) override {
    enter();
    return std::make_unique<CudaBackend>(network, device_, Precision{});
  }

  DeviceInfo device() const override {
    return {fmt::format("cuda:{}", device_->index()), device_->name(),
            precision_.fp8_linear ? "fp8" : "bf16", weight_bytes_,
            precision_.fp8_attention ? "fp8" : "bf16"};
  }

  MemoryUse memory() const override {
    select_device(device_->index());
    return {.weights = constants_.bytes(),
            .caches = states_.bytes_in_use(),
            .scratch = workspace_.bytes() + room_ * sequence_bytes() +
                       (is_first_ ? device_->staging_bytes() : 0),
            .per_state = states_.bytes_each(),
            .per_sequence_scratch = scratch_each_,
            .available = free_device_bytes() + states_.bytes_unused()};
  }

  std::shared_ptr<void> allocate(size_t bytes) override {
    enter();
    return allocate_device(bytes);
  }

  void copy(void* to, const void* from, size_t bytes) override {
    enter();
    stream_.copy(to, from, bytes);
  }

  StateId create_state() override { return enter().create(); }
  void destroy_state(StateId state) override { states_.destroy(state); }

  void copy_state(StateId from, StateId to) override {
    enter();
    stream_.start_copy(states_.address(to), states_.address(from), states_.bytes_each());
  }

  KeyForm key_form() const override { return states_.key_form(); }
  void read_kv(StateId state, int layer, int slot, CacheSlot out) override {
    enter().read_kv(state, layer, slot, out);
  }
  void write_kv(StateId state, int layer, int slot, std::span<const float> keys,
                std::span<const float> values) override {
    enter().write_kv(state, layer, slot, keys, values);
  }
  void clear_tensors(StateId state) override { enter().clear_tensors(state); }
  std::vector<float> read_tensor(StateId state, int tensor, int copy) override {
    return enter().read_tensor(state, tensor, copy);
  }
  void write_tensor(StateId state, int tensor, int copy, std::span<const float> values) override {
    enter().write_tensor(state, tensor, copy, values);
  }
  float* tensor_address(StateId state, int tensor) override {
    return reinterpret_cast<float*>(states_.address(state) + states_.tensor_offset(tensor));
  }

  ScheduleId add_schedule(Schedule schedule) override {
    enter();
    LoadedSchedule loaded{
        ports_of(network_, schedule), {}, plan_shared_pass(network_, schedule, table_)};
    for (const Pass& pass : schedule.passes)
      loaded.passes.push_back(table_.upload(pass, network_.actions));
    schedules_.push_back(std::move(loaded));
    return static_cast<ScheduleId>(schedules_.size()) - 1;
  }

  void run(const StepBatch& batch) override {
    const bool holds = batch.next_step_follows && schedules_.at(batch.schedule).shared &&
                       batch.sequences.size() == 1 && batch.sequences[0].device_action == nullptr;
    std::optional<HeldPass> earlier;
    if (holds && held_ && held_->schedule == batch.schedule) earlier = std::exchange(held_, {});
    RunShape shape = begin(batch, branch_count(batch), holds);
    shape.shares = earlier.has_value();
    if (earlier) begin_shared_pass(earlier->sequence);
    RunGraphs& graphs = graphs_[shape];
    if (!graphs.to_outputs) {
      const auto& [ports, passes, shared] = schedules_[shape.schedule];
      const size_t split = ports.passes_before_outputs;
      graphs = {capture(shape, 0, split),
                split < passes.size() ? capture(shape, split, passes.size()) : nullptr};
    }
    stream_.run(graphs.to_outputs);
    device_->mark_outputs();
    if (holds) {
      held_ = {batch.schedule, first_staged_, &graphs.rest};
    } else if (graphs.rest) {
      device_->defer(graphs.rest, this);
    }
  }

  void wait() override {
    select_device(device_->index());
    device_->wait();
  }

  // Timers between kernels would stop them overlapping, so each kind runs as a graph of its own.
  std::vector<OperationTime> profile(const StepBatch& batch) override {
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

  void run_through(const StepBatch& batch, size_t operation) override {
    const RunShape shape = begin(batch, 1);
    launch_passes(shape, 0, 0, schedules_[shape.schedule].passes.size(), {.last = operation});
    finish();
  }

  std::vector<float> read_buffer(BufferId buffer) override {
    enter();
    return workspace_.read(stream_, buffer, staged_sequences_);
  }

 private:
  struct LoadedSchedule {
    SchedulePorts ports;
    std::vector<DevicePass> passes;
    std::optional<SharedPass> shared;
  };

  struct HeldPass {
    ScheduleId schedule;
    Sequence sequence;
    const Graph* alone;
  };

  struct RunGraphs {
    Graph to_outputs, rest;
  };

  struct Selection {
    std::string_view only = {};  // one kind of operation
    std::optional<size_t> last = {};
  };

  // Before any work on the device.
  States& enter() {
    select_device(device_->index());
    device_->launch_deferred(this);
    if (const auto held = std::exchange(held_, {})) stream_.run(*held->alone);
    return states_;
  }

  void finish() {
    device_->mark_outputs();
    device_->wait();
  }

  size_t sequence_bytes() const { return sizeof(Sequence) + states_.rope_floats() * sizeof(float); }

  // Attention is bound by exponentials, and the GEMMs between by latency and memory. In two
  // branches, one's kernels fill the gaps and the idle units of the other's.
  int branch_count(const StepBatch& batch) const {
    const bool may = !network_.layers.empty() && !stream_.is_lent() &&
                     batch.sequences.size() > batch.group_size() &&
                     std::ranges::none_of(batch.sequences, &SequenceStep::continues_clip);
    return may && std::ssize(batch.sequences) * network_.layer(0).heads >=
                       int64_t{2} * stream_.limits().multiprocessors
               ? 2
               : 1;
  }

  void reserve(const RunShape& shape, int branch) {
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
  Batch batch_of(int first, int count) const {
    auto* sequences = static_cast<Sequence*>(sequences_.get());
    const Rows<float> tables{reinterpret_cast<float*>(sequences + room_), states_.rope_floats()};
    return {sequences + first, count, 0, {tables.at(first, 0), tables.stride}};
  }
  Batch batch_of(const RunShape& shape, int branch) const {
    return batch_of(shape.first_sequence(branch), shape.sequences(branch));
  }

  BeginRun begin_job(const Sequence* staged, const Batch& part) const {
    return {staged, const_cast<Sequence*>(part.sequences),    part.sequence_count, {},
            ropes_, static_cast<int>(states_.ropes().size()), part.rope_tables};
  }

  void view_ports(const std::vector<Port>& ports, std::span<PortView> views) const {
    for (const Port& port : ports) {
      const BufferShape& shape = network_.buffer(port.buffer);
      views[port.slot] = {workspace_.floats(port.buffer), shape.channels, shape.rows(), port.noise,
                          port.first_noise};
    }
  }

  // Brings a batch and its inputs to the device. That is outside the graph, as their addresses
  // change. Batches are padded to one of eight sizes between powers of two, which bounds the
  // graphs.
  RunShape begin(const StepBatch& batch, int branches, bool holds = false) {
    enter();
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
        device_->stage(network_, ports, batch.sequences, shape.first_sequence(branches));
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

  void begin_shared_pass(const Sequence& held) {
    Sequence* staged = device_->stage(network_, {}, {}, 2);
    staged[0] = with_spare_slots(first_staged_, network_);
    staged[1] = as_second_row(held);
    launch_begin_run(stream_, begin_job(staged, batch_of(1, 2)));
  }

  // To the second sequence's rows, where the next run leaves it alone.
  void carry(BufferId buffer) {
    const int rows = network_.buffer(buffer).rows();
    View second = workspace_.view(buffer);
    second.data = workspace_.floats(buffer).at(rows, 0);
    launch_map_elements(stream_, {workspace_.view(buffer), second, rows, Function::kCopy, 1});
  }

  Graph capture(const RunShape& shape, size_t first, size_t end) {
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
  int launch_passes(const RunShape& shape, int branch, size_t first, size_t end,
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

  bool is_first_;  // on its device, so it reports the memory that all share
  std::shared_ptr<Device> device_;
  const Network& network_;
  Precision precision_;
  Stream& stream_;
  Constants constants_;
  std::vector<KernelChoice> choices_;
  Workspace workspace_;
  States states_;
  AdaLnTable table_;
  LoweredNetwork lowered_;
  const RopeAngles* ropes_;
  double weight_bytes_;
  size_t scratch_each_;
  std::vector<LoadedSchedule> schedules_;
  DeviceMemory sequences_;
  int room_ = 0, staged_sequences_ = 0;
  Sequence first_staged_;
  std::map<RunShape, RunGraphs> graphs_;
  std::optional<HeldPass> held_;
};

}  // namespace
}  // namespace worldgen::gpu

int worldgen_cuda_device_count() { return worldgen::gpu::Device::count(); }

worldgen::Backend* worldgen_cuda_make_backend(const worldgen::Network& network, int device,
                                              worldgen::gpu::Precision precision) {
  return new worldgen::gpu::CudaBackend(network, std::make_shared<worldgen::gpu::Device>(device),
                                        precision);
}
