// The two ends of a run, and the sampler. They read and write pinned host memory themselves, which
// is quicker than copies on the stream.

#include <algorithm>

#include "core/base/noise.h"
#include "core/base/pixels.h"
#include "gpu/kernels/common/view.cuh"
#include "gpu/kernels/step/launches.h"

namespace worldgen::gpu {
namespace {

constexpr int kThreads = 256;

__device__ void fill_rope(const RopeAngles& job, int64_t frame, float* table, int first,
                          int stride) {
  const int pairs = job.head_size / 2;
  for (int i = first; i < job.tokens * pairs; i += stride) {
    const auto [sin, cos] = sine_and_cosine(
        fma(static_cast<double>(frame), job.frame_angles[i % pairs], job.token_angles[i]));
    reinterpret_cast<float2*>(table)[i] = {sin, sin};
    reinterpret_cast<float2*>(table)[job.tokens * pairs + i] = {cos, cos};
  }
}

// Element `i` of one sequence.
__device__ float& element(const Rows<float>& buffer, int channels, int first_row, int i) {
  return *buffer.at(first_row + i / channels, i % channels);
}

// blockIdx is (part of the inputs, sequence).
__global__ void __launch_bounds__(kThreads) begin_run(const __grid_constant__ BeginRun job) {
  extern __shared__ __align__(1024) unsigned char shared[];
  const int index = blockIdx.y;
  if (threadIdx.x < sizeof(Sequence) / sizeof(uint4)) {
    const uint4 piece = reinterpret_cast<const uint4*>(job.host_sequences + index)[threadIdx.x];
    reinterpret_cast<uint4*>(shared)[threadIdx.x] = piece;
    if (blockIdx.x == 0) reinterpret_cast<uint4*>(job.sequences + index)[threadIdx.x] = piece;
  }
  __syncthreads();
  const Sequence& sequence = *reinterpret_cast<const Sequence*>(shared);
  const int first = blockIdx.x * kThreads + threadIdx.x;
  const int stride = gridDim.x * kThreads;
  if (first == 0 && sequence.device_action != nullptr) {
    job.sequences[index].action = static_cast<int>(*sequence.device_action);
  }
#pragma unroll
  for (int slot = 0; slot < kMaxInputs; ++slot) {
    const PortView& port = job.inputs[slot];
    const float* given = sequence.inputs[slot];
    for (int i = first; i < port.rows * port.channels; i += stride) {
      element(port.buffer, port.channels, index * port.rows, i) =
          given != nullptr ? given[i]
          : port.noise ? noise_element(sequence.seed, sequence.noise_index, port.first_noise + i)
                       : 0;
    }
  }
  for (int i = 0; i < job.rope_count; ++i) {
    const RopeAngles rope = job.ropes[i];
    fill_rope(rope, sequence.frame, job.rope_tables.at(index, rope.offset), first, stride);
  }
}

// blockIdx is (part of the outputs, sequence).
__global__ void __launch_bounds__(kThreads)
    store_outputs(const __grid_constant__ StoreOutputs job) {
  const Sequence sequence = job.batch.sequences[blockIdx.y];
  await_inputs();
#pragma unroll
  for (int slot = 0; slot < kMaxOutputs; ++slot) {
    const PortView& port = job.outputs[slot];
    for (int i = blockIdx.x * kThreads + threadIdx.x; i < port.rows * port.channels;
         i += gridDim.x * kThreads) {
      const float value = element(port.buffer, port.channels, blockIdx.y * port.rows, i);
      if (sequence.values[slot] != nullptr) sequence.values[slot][i] = value;
      if (sequence.pixels[slot] != nullptr) sequence.pixels[slot][i] = display_byte(value);
      if (!isfinite(value) && sequence.not_finite != nullptr) *sequence.not_finite = 1;
    }
  }
}

// blockIdx is (part of the sample, sequence or guided pair).
__global__ void __launch_bounds__(kThreads)
    advance_sample(const __grid_constant__ AdvanceSample job) {
  release_next_kernel();
  const int i = blockIdx.x * kThreads + threadIdx.x;
  const int first = blockIdx.y * job.group_size;
  const float guidance = job.batch.sequences[first].guidance;
  const auto at = [&](const Rows<float>& buffer, int sequence) -> float& {
    return element(buffer, job.channels, sequence * job.batch.tokens, i);
  };
  await_inputs();
  if (i >= job.batch.tokens * job.channels) return;
  float velocity = at(job.velocity, first);
  if (job.group_size == 2) {
    const float unguided = at(job.velocity, first + 1);
    velocity = fmaf(guidance, velocity - unguided, unguided);
  }
  for (int sequence = first; sequence < first + job.group_size; ++sequence) {
    float& value = at(job.sample, sequence);
    value = fmaf(job.step_size, velocity, job.sample_weight * value);
    if (job.noise.data == nullptr) continue;
    value = fmaf(job.noise_weight, element(job.noise, job.channels, sequence * job.noise_rows, i),
                 value);
  }
}

// Video may share memory with other video, so its padding is written too.
__host__ __device__ int written_channels(const MapElements& job) {
  return job.output.storage == Storage::kVideo ? job.output.stride : job.input.channels;
}

__global__ void __launch_bounds__(kThreads) map_elements(const __grid_constant__ MapElements job) {
  release_next_kernel();
  await_inputs();
  const size_t i = size_t{blockIdx.x} * kThreads + threadIdx.x;
  const int row = i / written_channels(job), column = i % written_channels(job);
  if (row >= job.rows) return;
  store(job.output, row, column,
        column < job.input.channels
            ? apply_function(job.function, job.limit, load(job.input, row, column))
            : 0);
}

__global__ void __launch_bounds__(kThreads) clear_rows(const __grid_constant__ ClearRows job) {
  release_next_kernel();
  await_inputs();
  const size_t count = static_cast<size_t>(job.rows) * job.buffer.stride / 4;
  for (size_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads)
    reinterpret_cast<float4*>(job.buffer.data)[i] = {};
}

// As many blocks as the largest port can use, but no more than `waves` for each multiprocessor.
template <int kSlots>
dim3 grid_for(const Stream& stream, const PortView (&ports)[kSlots], int sequences, int waves) {
  int size = 1;
  for (const PortView& port : ports) size = std::max(size, port.rows * port.channels);
  return dim3(std::min(divide_up(size, kThreads),
                       divide_up(waves * stream.limits().multiprocessors, sequences)),
              sequences);
}

}  // namespace

KernelTraits kernel_traits() {
  cudaFuncAttributes compiled{};
  check(cudaFuncGetAttributes(&compiled, begin_run), "loading a kernel");
  return {kHopper, compiled.ptxVersion >= 90,
          kHopper || (compiled.ptxVersion >= 89 && WORLDGEN_NVCC >= 1204)};
}

// Every block reads its sequence over PCIe, so there are only as many as fill the device. Later
// kernels read sequences and tables before they wait, so this one overlaps nothing.
void launch_begin_run(Stream& stream, const BeginRun& arguments) {
  stream.separate();
  stream.launch(
      begin_run,
      {grid_for(stream, arguments.inputs, arguments.count, 2), kThreads, sizeof(Sequence)},
      arguments);
  stream.separate();
}

void launch_store_outputs(Stream& stream, const StoreOutputs& arguments) {
  stream.launch(store_outputs,
                {grid_for(stream, arguments.outputs, arguments.batch.sequence_count, 32), kThreads},
                arguments);
}

void launch_advance_sample(Stream& stream, const AdvanceSample& arguments) {
  const Batch& batch = arguments.batch;
  const dim3 grid(divide_up(batch.tokens * arguments.channels, kThreads),
                  batch.sequence_count / arguments.group_size);
  stream.launch(advance_sample, {grid, kThreads}, arguments);
}

void launch_clear_rows(Stream& stream, const ClearRows& arguments) {
  stream.launch(clear_rows, {dim3(2 * stream.limits().multiprocessors), kThreads}, arguments);
}

void launch_map_elements(Stream& stream, const MapElements& arguments) {
  const size_t count = static_cast<size_t>(arguments.rows) * written_channels(arguments);
  stream.launch(map_elements, {static_cast<unsigned>((count + kThreads - 1) / kThreads), kThreads},
                arguments);
}

}  // namespace worldgen::gpu
