#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/program/backend.h"
#include "gpu/runtime/arena.h"
#include "gpu/runtime/layouts.h"
#include "gpu/runtime/stream.h"

namespace worldgen::gpu {

// One card, as all networks on it share it: their stream, and what crosses to and from the host.
// Kernels read and write small items in pinned memory themselves. Large ones go by a copy.
class Device {
 public:
  // Both throw Unavailable, also for a card without bf16 tensor cores.
  static int count();
  explicit Device(int index);

  int index() const { return index_; }
  const cudaDeviceProp& properties() const { return properties_; }
  std::string name() const;
  Stream& stream() { return stream_; }
  size_t staging_bytes() const { return staging_.bytes(); }

  // The steps as kernels read them, padded to `count`, but for their states' addresses. They last
  // until wait().
  Sequence* stage(const Network& network, const SchedulePorts& ports,
                  std::span<const SequenceStep> steps, int count);
  // After launching all that the staged outputs depend on.
  void mark_outputs();
  // No output depends on this graph, so it is held back until wait(). It then runs while the host
  // takes the outputs, and after any decoder that makes them.
  void defer(const Graph& graph, const void* owner);
  // An owner must call this before anything that depends on its deferred graph.
  void launch_deferred(const void* owner);
  void forget_deferred(const void* owner) {
    deferred_ = owner == deferred_owner_ ? nullptr : deferred_;
  }
  void wait();

 private:
  struct Delivery {
    void* to;
    const void* from;
    size_t bytes;
  };

  const float* stage_input(Source source, size_t bytes);
  void* stage_output(void* to, Memory memory, size_t bytes);

  int index_;
  cudaDeviceProp properties_;
  Stream stream_, downloads_;
  Event outputs_ready_;
  Arena<PinnedMemory> pinned_{allocate_pinned};
  Arena<DeviceMemory> staging_{allocate_device};
  std::vector<Delivery> deliveries_;
  std::vector<std::pair<bool*, const uint8_t*>> finite_checks_;
  const Graph* deferred_ = nullptr;
  const void* deferred_owner_ = nullptr;
};

}  // namespace worldgen::gpu
