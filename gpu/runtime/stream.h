#pragma once

// Owners of CUDA resources, and the one way that kernels are launched.

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>

namespace worldgen::gpu {

void check(cudaError_t status, const char* what);

template <typename Handle, cudaError_t (*Destroy)(Handle*)>
struct Destroyer {
  void operator()(Handle* handle) const { Destroy(handle); }
};
template <typename Handle, cudaError_t (*Destroy)(Handle*)>
using Owned = std::unique_ptr<Handle, Destroyer<Handle, Destroy>>;

using DeviceMemory = Owned<void, cudaFree>;
using PinnedMemory = Owned<void, cudaFreeHost>;  // host memory that kernels read and write
using Graph = Owned<CUgraphExec_st, cudaGraphExecDestroy>;
using Event = Owned<CUevent_st, cudaEventDestroy>;

void select_device(int device);  // for the calling thread
size_t free_device_bytes();
DeviceMemory allocate_device(size_t bytes);
PinnedMemory allocate_pinned(size_t bytes);

struct KernelTraits {
  bool hopper = false;    // they use its warpgroup instructions and its copy engine
  bool overlaps = false;  // one may start while the one before it runs
  bool fp8 = false;
};

struct DeviceLimits : KernelTraits {
  int multiprocessors = 0;
  int shared_bytes = 0;      // the most that one block may have
  int shared_percent = 100;  // of a multiprocessor's shared memory, that all its blocks may have
};

struct LaunchShape {
  dim3 grid;
  int threads = 0;
  int shared_bytes = 0;
  bool pairs = false;  // each two blocks run together and reach each other's shared memory
};

constexpr int kMaxBranches = 2;

class Stream {
 public:
  explicit Stream(DeviceLimits limits);

  cudaStream_t get() const { return streams_[branch_].get(); }
  // For a library that keeps the handle, and so cannot follow into branches.
  cudaStream_t lend() {
    lent_ = true;
    return get();
  }
  bool is_lent() const { return lent_; }
  const DeviceLimits& limits() const { return limits_; }

  // With KernelTraits::overlaps, the kernel may start while earlier ones still run. It must
  // call await_inputs() before it writes anything or reads what they write.
  template <typename Arguments>
  void launch(void (*kernel)(Arguments), const LaunchShape& shape, Arguments arguments) {
    launch(reinterpret_cast<const void*>(kernel), shape, &arguments);
  }
  // The next kernel starts only when all earlier work is done.
  void separate() { may_overlap_ = false; }

  // Calls `launches` for each branch. What they launch runs side by side, and later work after it.
  // With `divides`, each is told that it has only its share of the multiprocessors.
  void branch(int count, bool divides, const std::function<void(int branch)>& launches);

  Graph capture(const std::function<void()>& launches);
  void run(const Graph& graph);
  double seconds_to_run(const Graph& graph);
  void wait();

  void clear(void* memory, size_t bytes);
  void start_copy(void* to, const void* from, size_t bytes);
  // These copy in either direction, and wait.
  void copy(void* to, const void* from, size_t bytes);
  void copy_rows(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t row_bytes,
                 size_t rows);

 private:
  void launch(const void* kernel, const LaunchShape& shape, void* arguments);

  std::array<Owned<CUstream_st, cudaStreamDestroy>, kMaxBranches> streams_;
  size_t branch_ = 0;
  DeviceLimits limits_;
  std::map<const void*, int> shared_room_;  // of each kernel that has been launched
  bool may_overlap_ = false, lent_ = false;
};

}  // namespace worldgen::gpu
