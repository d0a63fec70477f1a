#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/program/network.h"
#include "core/program/slots.h"

namespace worldgen {

using StateId = int32_t;
using ScheduleId = int;

enum class Memory { kHost, kDevice };

// The caller's memory for a port, as large as its buffer. Null leaves it out.
struct Source {
  const float* values = nullptr;
  Memory memory = Memory::kHost;
};

struct Target {
  float* values = nullptr;
  uint8_t* pixels = nullptr;  // display_byte() of each value
  Memory memory = Memory::kHost;
};

// One frame of one world under one action: all that changes from run to run.
struct SequenceStep {
  StateId state = 0;
  int64_t frame = 0;  // how many frames precede this one
  std::array<RingView, kMaxRings> rings = {};
  int64_t sink_shift = 0;  // in frames; see RingShape::sinks_follow
  // Sequences may share a state if they are consecutive frames, which makes them a clip. This marks
  // all but its first frame.
  bool continues_clip = false;
  int32_t state_copy = 0;  // which copy of a double-buffered tensor is history

  int32_t action = 0;                    // picks the row of Pass::adaln
  const float* device_action = nullptr;  // on the device; replaces `action`
  uint64_t seed = 0, noise_index = 0;    // see core/base/noise.h
  float guidance = 1;

  std::array<Source, kMaxInputs> inputs = {};
  std::array<Target, kMaxOutputs> outputs = {};
  bool* finite = nullptr;  // on the host; cleared if an output has a NaN or an infinity
};

struct StepBatch {
  ScheduleId schedule = 0;
  std::span<const SequenceStep> sequences;
  bool guided = false;  // the sequences come in pairs; see SamplerStep
  // Or else they come in runs of this many, which share a state and see the same slots.
  int chunk = 1;
  // No idle time follows, so work that no output needs may as well wait for the next run.
  bool next_step_follows = false;

  size_t group_size() const { return guided ? 2 : 1; }
};

enum class KeyForm {
  kUnpositioned,  // before RoPE; after the norm if the layer has norm_first
  kRotated,       // normed, then rotated by Rope::frequencies at frame · tokens + token,
                  // or by the absolute angles
};

// One frame of one layer's KV cache; each is [tokens, kv_heads, head_size].
struct CacheSlot {
  std::span<float> keys, values;
};

struct OperationTime {
  std::string name;
  int calls = 0;
  double seconds = 0;  // of all calls
};

struct MemoryUse {
  size_t weights = 0, caches = 0, scratch = 0;  // bytes held on the device now
  size_t per_state = 0;
  size_t per_sequence_scratch = 0;
  size_t available = 0;  // bytes still free on the device
};

struct DeviceInfo {
  std::string id;                  // "cpu", "cuda:0"
  std::string name;                // the processor or card
  std::string dtype;               // "fp32", "bf16", "fp8"
  double weight_bytes = 4;         // of one weight, on average
  std::string attention = "fp32";  // and of the KV caches

  std::string formats() const { return attention == "fp8" ? dtype + ", fp8 attention" : dtype; }
};

// One network, compiled for one device. A sequence's bits depend neither on the batch around it nor
// on the thread count. Calls come from one thread at a time, and take effect in order.
class Backend {
 public:
  virtual ~Backend() = default;

  // Another network on this device, whose calls join the same order. It must outlive the result.
  virtual std::unique_ptr<Backend> load(const Network& network) = 0;
  virtual DeviceInfo device() const = 0;
  virtual MemoryUse memory() const = 0;
  virtual std::shared_ptr<void> allocate(size_t bytes) = 0;  // on the device
  // Speeds up outputs to this host memory, which must outlive the result. That may be null.
  virtual std::shared_ptr<void> pin(std::span<uint8_t> /*bytes*/) { return nullptr; }
  // Between any two of the host and the device. It waits for earlier calls.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;

  // A state holds what the network declares: KV caches and tensors. They start undefined.
  virtual StateId create_state() = 0;
  virtual void destroy_state(StateId state) = 0;
  virtual void copy_state(StateId from, StateId to) = 0;
  virtual KeyForm key_form() const = 0;
  // Sinks that follow their ring are read and written at the positions where they were made.
  virtual void read_kv(StateId state, int layer, int slot, CacheSlot out) = 0;
  virtual void write_kv(StateId state, int layer, int slot, std::span<const float> keys,
                        std::span<const float> values) = 0;
  virtual void clear_tensors(StateId state) = 0;
  virtual std::vector<float> read_tensor(StateId state, int tensor, int copy) = 0;
  virtual void write_tensor(StateId state, int tensor, int copy, std::span<const float> values) = 0;
  // On the device, of a tensor with full precision.
  virtual float* tensor_address(StateId state, int tensor) = 0;

  virtual ScheduleId add_schedule(Schedule schedule) = 0;
  // Starts a batch of any size from 1. Inputs on the host have been read when it returns. Of a KV
  // cache, it changes only the write slot.
  virtual void run(const StepBatch& batch) = 0;
  // Returns when the outputs of all runs on this device are in place.
  virtual void wait() = 0;
  // The same work, timed by kind of operation. It may run more than once.
  virtual std::vector<OperationTime> profile(const StepBatch& batch) = 0;

  // For looking inside a run: stops when an operation has run for the first time, and reads a
  // buffer as [sequences, frames, height, width, channels].
  virtual void run_through(const StepBatch& batch, size_t operation) = 0;
  virtual std::vector<float> read_buffer(BufferId buffer) = 0;
};

// Waits also after a failure, or the device would later write to buffers that are gone.
template <typename Runs>
void run_and_wait(Backend& backend, const Runs& runs) {
  std::exception_ptr failure;
  try {
    runs();
  } catch (...) {
    failure = std::current_exception();
  }
  backend.wait();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace worldgen
