#include "gpu/runtime/stream.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace worldgen::gpu {
namespace {

Event record_event(cudaStream_t stream) {
  cudaEvent_t handle = nullptr;
  check(cudaEventCreate(&handle), "creating an event");
  Event event(handle);
  check(cudaEventRecord(handle, stream), "recording an event");
  return event;
}

void order(cudaStream_t first, cudaStream_t then) {
  check(cudaStreamWaitEvent(then, record_event(first).get()), "ordering streams");
}

// Returns how much dynamic shared memory the kernel may now have.
int prepare(const void* kernel, int shared_bytes, int shared_percent) {
  cudaFuncAttributes compiled{};
  check(cudaFuncGetAttributes(&compiled, kernel), "loading a kernel");
  if (compiled.maxDynamicSharedSizeBytes < shared_bytes) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
          "reserving shared memory");
  }
  // Kernels share a multiprocessor only if they split its cache alike.
  check(
      cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, shared_percent),
      "reserving shared memory");
  return std::max(compiled.maxDynamicSharedSizeBytes, shared_bytes);
}

}  // namespace

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(fmt::format("CUDA failed {}: {}", what, cudaGetErrorString(status)));
}

void select_device(int device) { check(cudaSetDevice(device), "selecting the GPU"); }

size_t free_device_bytes() {
  size_t available = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&available, &total), "asking for free memory");
  return available;
}

DeviceMemory allocate_device(size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    throw std::runtime_error(
        fmt::format("out of GPU memory: {} MiB more are needed, and {} are free", (bytes >> 20) + 1,
                    free_device_bytes() >> 20));
  }
  check(status, "allocating memory");
  return DeviceMemory(memory);
}

PinnedMemory allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "allocating pinned memory");
  return PinnedMemory(memory);
}

Stream::Stream(DeviceLimits limits) : limits_(limits) {
  for (auto& stream : streams_) {
    cudaStream_t handle = nullptr;
    check(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking), "creating a stream");
    stream.reset(handle);
  }
}

void Stream::launch(const void* kernel, const LaunchShape& shape, void* arguments) {
  if (int& room = shared_room_.try_emplace(kernel, -1).first->second; room < shape.shared_bytes) {
    room = prepare(kernel, shape.shared_bytes, limits_.shared_percent);
  }
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (may_overlap_ && limits_.overlaps) {
    attributes.at(count).id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes.at(count++).val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.pairs) {
    attributes.at(count).id = cudaLaunchAttributeClusterDimension;
    attributes.at(count++).val.clusterDim = {2, 1, 1};
  }
  const cudaLaunchConfig_t config{.gridDim = shape.grid,
                                  .blockDim = static_cast<unsigned>(shape.threads),
                                  .dynamicSmemBytes = static_cast<size_t>(shape.shared_bytes),
                                  .stream = get(),
                                  .attrs = attributes.data(),
                                  .numAttrs = count};
  check(cudaLaunchKernelExC(&config, kernel, &arguments), "launching a kernel");
  may_overlap_ = true;
}

void Stream::branch(int count, bool divides, const std::function<void(int branch)>& launches) {
  for (int i = 1; i < count; ++i) order(get(), streams_.at(i).get());
  const DeviceLimits whole = limits_;
  if (divides) limits_.multiprocessors /= count;
  for (int i = count - 1; i >= 0; --i) {
    branch_ = i;
    separate();
    launches(i);
  }
  limits_ = whole;
  for (int i = 1; i < count; ++i) order(streams_.at(i).get(), get());
  if (count > 1) separate();
}

Graph Stream::capture(const std::function<void()>& launches) {
  const DeviceLimits whole = limits_;
  check(cudaStreamBeginCapture(get(), cudaStreamCaptureModeRelaxed), "starting a graph");
  cudaGraph_t handle = nullptr;
  try {
    separate();
    launches();
  } catch (...) {
    branch_ = 0;
    limits_ = whole;
    if (cudaStreamEndCapture(get(), &handle) == cudaSuccess) cudaGraphDestroy(handle);
    throw;
  }
  check(cudaStreamEndCapture(get(), &handle), "capturing a graph");
  const Owned<CUgraph_st, cudaGraphDestroy> recorded(handle);
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiateWithFlags(&graph, handle, 0), "compiling a graph");
  return Graph(graph);
}

void Stream::run(const Graph& graph) {
  check(cudaGraphLaunch(graph.get(), get()), "launching a graph");
  separate();
}

double Stream::seconds_to_run(const Graph& graph) {
  run(graph);  // keeps the device busy while the timed run is queued
  const Event begin = record_event(get());
  run(graph);
  const Event end = record_event(get());
  wait();
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, begin.get(), end.get()), "reading a timer");
  return milliseconds / 1e3;
}

void Stream::wait() { check(cudaStreamSynchronize(get()), "running kernels"); }

void Stream::clear(void* memory, size_t bytes) {
  check(cudaMemsetAsync(memory, 0, bytes, get()), "clearing memory");
  separate();
}

void Stream::start_copy(void* to, const void* from, size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, get()), "copying");
  separate();
}

void Stream::copy(void* to, const void* from, size_t bytes) {
  start_copy(to, from, bytes);
  wait();
}

void Stream::copy_rows(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                       size_t row_bytes, size_t rows) {
  check(
      cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, row_bytes, rows, cudaMemcpyDefault, get()),
      "copying");
  wait();
}

}  // namespace worldgen::gpu
