// The CUDA module: a back end that holds a network's weights and states on a card.

#include <fmt/format.h>

#include "core/program/memory_check.h"
#include "gpu/device.h"
#include "gpu/module.h"
#include "gpu/schedule_runner.h"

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
        runner_(network, *device_, choices_, constants_, workspace_, states_),
        weight_bytes_(mean_weight_bytes(network, precision)),
        scratch_each_(workspace_.bytes_for(kMaxTileRows) / kMaxTileRows +
                      runner_.sequence_bytes()) {}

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
            .scratch =
                workspace_.bytes() + runner_.bytes() + (is_first_ ? device_->staging_bytes() : 0),
            .per_state = states_.bytes_each(),
            .per_sequence_scratch = scratch_each_,
            .available = free_device_bytes() + states_.bytes_unused()};
  }

  std::shared_ptr<void> allocate(size_t bytes) override {
    enter();
    return allocate_device(bytes);
  }

  std::shared_ptr<void> pin(std::span<uint8_t> bytes) override { return device_->pin(bytes); }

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

  ScheduleId add_schedule(Schedule schedule) override { return runner_.add(schedule); }
  void run(const StepBatch& batch) override { runner_.run(batch); }

  void wait() override {
    select_device(device_->index());
    device_->wait();
  }

  std::vector<OperationTime> profile(const StepBatch& batch) override {
    return runner_.profile(batch);
  }
  void run_through(const StepBatch& batch, size_t operation) override {
    runner_.run_through(batch, operation);
  }

  std::vector<float> read_buffer(BufferId buffer) override {
    enter();
    return workspace_.read(stream_, buffer, runner_.staged_sequences());
  }

 private:
  // Before any work on the device.
  States& enter() {
    runner_.catch_up();
    return states_;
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
  ScheduleRunner runner_;
  double weight_bytes_;
  size_t scratch_each_;
};

}  // namespace
}  // namespace worldgen::gpu

int worldgen_cuda_device_count() { return worldgen::gpu::Device::count(); }

worldgen::Backend* worldgen_cuda_make_backend(const worldgen::Network& network, int device,
                                              worldgen::gpu::Precision precision) {
  return new worldgen::gpu::CudaBackend(network, std::make_shared<worldgen::gpu::Device>(device),
                                        precision);
}
