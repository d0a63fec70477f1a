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
  // A graph that no output depends on. It is held back until wait(), and so runs after any decoder
  // and while the host takes the outputs.
  struct Deferred {
    const Graph* graph = nullptr;
    const void* owner = nullptr;
    bool outlasts_wait = false;  // as its owner expects to withdraw it
  };

  // Both throw Unavailable, also for a card without bf16 tensor cores.
  static int count();
  explicit Device(int index);

  int index() const { return index_; }
  const cudaDeviceProp& properties() const { return properties_; }
  std::string name() const;
  Stream& stream() { return stream_; }
  size_t staging_bytes() const { return staging_.bytes(); }

  std::shared_ptr<void> pin(std::span<uint8_t> bytes) const;  // see Backend

  // The steps as kernels read them, padded to `count`, but for their states' addresses. They last
  // until wait().
  Sequence* stage(const Network& network, const SchedulePorts& ports,
                  std::span<const SequenceStep> steps, int count);
  // After launching all that the staged outputs depend on.
  void mark_outputs();
  // One graph is deferred at a time, so this launches any earlier one.
  void defer(const Deferred& work);
  // An owner must call one of these before anything that depends on its deferred graph.
  void launch_deferred(const void* owner);
  bool withdraw(const void* owner);  // false if there is none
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
  Deferred deferred_;
};

}  // namespace worldgen::gpu
