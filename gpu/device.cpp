#include "gpu/device.h"

#include <fmt/format.h>

#include <cstring>

#include "gpu/driver.h"
#include "gpu/kernels/step/launches.h"
#include "gpu/module.h"
#include "gpu/runtime/cudnn_filter.h"
#include "gpu/runtime/kernel_switch.h"
#include "gpu/runtime/unavailable.h"

namespace worldgen::gpu {
namespace {

// Of one item. An input's limit is higher, as its copy would wait for the last step's cache pass.
constexpr size_t kMostPinnedBytes = 256 << 10, kMostPinnedInputBytes = 1 << 20;

std::string describe_old_driver() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return fmt::format(
      "the driver runs CUDA up to {0}, and worldgen was built with {1}; update the driver, or "
      "build with a CUDA Toolkit no newer than {0}",
      cuda_version_text(version), cuda_version_text(CUDART_VERSION));
}

// The first kernel to be loaded shows whether this build has code that the card can run.
KernelTraits load_kernels(const cudaDeviceProp& card) {
  try {
    return kernel_traits();
  } catch (const std::runtime_error&) {
    const cudaError_t status = cudaGetLastError();
    if (status == cudaErrorUnsupportedPtxVersion) throw Unavailable(describe_old_driver());
    if (status != cudaErrorNoKernelImageForDevice) throw;
    throw Unavailable(
        fmt::format("this build has no kernels for the {}; add sm_{}{} to WORLDGEN_CUDA_TARGETS, "
                    "and build again",
                    card.name, card.major, card.minor));
  }
}

DeviceLimits limits_of(const cudaDeviceProp& card) {
  DeviceLimits limits{load_kernels(card), card.multiProcessorCount,
                      static_cast<int>(card.sharedMemPerBlockOptin)};
  if (kernel_switch() != KernelSwitch::kBest) {
    limits.shared_percent = 100 * kLeastSharedBytes / limits.shared_bytes;
    limits.shared_bytes = kLeastSharedBytes;
  }
  if (kernel_switch() == KernelSwitch::kWarpSerial) limits.overlaps = false;
  return limits;
}

// Makes the device current, for the members that are constructed after it.
cudaDeviceProp open_device(int device) {
  if (const int count = Device::count(); device < 0 || device >= count) {
    throw Unavailable(
        fmt::format("there is no GPU {}; this machine has 0 to {}", device, count - 1));
  }
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "describing the GPU");
  if (properties.major < 8) {
    throw Unavailable(fmt::format(
        "the {} has compute capability {}.{}; bf16 needs 8.0, as in an A100 or an RTX 30",
        properties.name, properties.major, properties.minor));
  }
  const cudaError_t status = cudaSetDevice(device);
  if (status == cudaErrorMemoryAllocation) {
    throw Unavailable(
        fmt::format("out of GPU memory: other programs fill the {}; stop them, or choose another "
                    "with --device cuda:N",
                    properties.name));
  }
  if (status != cudaSuccess) throw Unavailable(cudaGetErrorString(status));
  return properties;
}

}  // namespace

int Device::count() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) throw Unavailable(describe_old_driver());
  if (status != cudaSuccess) throw Unavailable(cudaGetErrorString(status));
  return count;
}

Device::Device(int index)
    : index_(index),
      properties_(open_device(index)),
      stream_(limits_of(properties_)),
      downloads_(stream_.limits()) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  outputs_ready_.reset(event);
}

std::string Device::name() const {
  const DeviceLimits& limits = stream_.limits();
  if (properties_.major != 9 || limits.hopper) return properties_.name;
  return fmt::format("{}, with per-warp kernels{}", properties_.name,
                     limits.overlaps ? "" : " that do not overlap");
}

std::shared_ptr<void> Device::pin(std::span<uint8_t> bytes) const {
  if (bytes.size() <= kMostPinnedBytes) return nullptr;
  select_device(index_);
  if (cudaHostRegister(bytes.data(), bytes.size(), cudaHostRegisterDefault) == cudaSuccess)
    return {bytes.data(), cudaHostUnregister};
  cudaGetLastError();  // copies to it are then only slower
  return nullptr;
}

const float* Device::stage_input(Source source, size_t bytes) {
  if (source.values == nullptr || source.memory == Memory::kDevice) return source.values;
  if (bytes <= kMostPinnedInputBytes)
    return static_cast<float*>(std::memcpy(pinned_.allocate(bytes), source.values, bytes));
  void* copy = staging_.allocate(bytes);
  stream_.copy(copy, source.values, bytes);
  return static_cast<float*>(copy);
}

void* Device::stage_output(void* to, Memory memory, size_t bytes) {
  if (to == nullptr || memory == Memory::kDevice) return to;
  void* staged = bytes <= kMostPinnedBytes ? pinned_.allocate(bytes) : staging_.allocate(bytes);
  deliveries_.push_back({to, staged, bytes});
  return staged;
}

Sequence* Device::stage(const Network& network, const SchedulePorts& ports,
                        std::span<const SequenceStep> steps, int count) {
  auto* sequences = static_cast<Sequence*>(pinned_.allocate(count * sizeof(Sequence)));
  auto* flags = static_cast<uint8_t*>(std::memset(pinned_.allocate(count), 0, count));
  std::fill(sequences + steps.size(), sequences + count, Sequence{});
  for (size_t i = 0; i < steps.size(); ++i) {
    const SequenceStep& step = steps[i];
    Sequence& sequence = sequences[i] = {.frame = step.frame,
                                         .sink_shift = step.sink_shift,
                                         .rings = {},
                                         .action = step.action,
                                         .state_copy = step.state_copy,
                                         .guidance = step.guidance,
                                         .continues_clip = step.continues_clip,
                                         .device_action = step.device_action,
                                         .seed = step.seed,
                                         .noise_index = step.noise_index};
    std::ranges::copy(step.rings, sequence.rings);
    std::ranges::transform(step.rings, sequence.own_slots, &RingView::write_slot);
    for (const Port& port : ports.inputs) {
      sequence.inputs[port.slot] = stage_input(step.inputs.at(port.slot),
                                               network.buffer(port.buffer).size() * sizeof(float));
    }
    for (const Port& port : ports.outputs) {
      const Target& target = step.outputs.at(port.slot);
      const size_t size = network.buffer(port.buffer).size();
      sequence.values[port.slot] =
          static_cast<float*>(stage_output(target.values, target.memory, size * sizeof(float)));
      sequence.pixels[port.slot] =
          static_cast<uint8_t*>(stage_output(target.pixels, target.memory, size));
    }
    if (step.finite != nullptr)
      finite_checks_.emplace_back(step.finite, sequence.not_finite = flags + i);
  }
  return sequences;
}

void Device::mark_outputs() {
  check(cudaEventRecord(outputs_ready_.get(), stream_.get()), "recording an event");
}

void Device::defer(const Deferred& work) {
  launch_deferred(deferred_.owner);
  deferred_ = work;
}

void Device::launch_deferred(const void* owner) {
  const Graph* graph = deferred_.graph;
  if (withdraw(owner)) stream_.run(*graph);
}

bool Device::withdraw(const void* owner) {
  return owner == deferred_.owner && std::exchange(deferred_, {}).graph != nullptr;
}

void Device::wait() {
  // Taken first, so that none outlives its caller's buffers if the device has failed.
  const std::vector<Delivery> deliveries = std::exchange(deliveries_, {});
  const auto checks = std::exchange(finite_checks_, {});
  if (!deferred_.outlasts_wait) launch_deferred(deferred_.owner);
  check(cudaEventSynchronize(outputs_ready_.get()), "running kernels");
  for (const auto& [to, from, bytes] : deliveries) {
    if (bytes <= kMostPinnedBytes) {
      std::memcpy(to, from, bytes);
    } else {
      downloads_.copy(to, from, bytes);
    }
  }
  for (const auto& [finite, flag] : checks) *finite = *finite && *flag == 0;
  pinned_.clear();
  staging_.clear();
}

}  // namespace worldgen::gpu

int worldgen_cuda_version() { return CUDART_VERSION; }

void worldgen_cuda_describe_cudnn(std::string& text) { worldgen::gpu::describe_cudnn(text); }
