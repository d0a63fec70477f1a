// Gated retention in fp32, fused with its norm and output gate.
//
// A block takes one head of one lane and keeps its state in shared memory. Tokens are staged there
// a tile at a time: first keys and values, of which a thread sums one element of the state, then
// queries, which a warp each multiplies by the state. The block of a clip's first frame does the
// whole clip. A head's work is a few hundred thousand multiply-adds, so tensor cores would not pay.

#include "gpu/kernels/launches.h"
#include "gpu/kernels/primitives.cuh"

namespace worldgen::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kTileFloats = 4096;
enum Part { kQueries, kKeys, kValues, kGates, kDecays };

struct Head {
  const Retention& job;
  float* state;  // [size, size]
  float* left;   // [tokens of a tile, size] each
  float* right;
  int size;

  __device__ const float* source(int row, Part part) const {
    return job.input.at(row, (part * job.heads + blockIdx.x) * size);
  }

  __device__ void stage(int first_row, int count, Part first, Part second) const {
    __syncthreads();
#pragma unroll 4
    for (int i = threadIdx.x; i < count * size; i += kThreads) {
      left[i] = source(first_row + i / size, first)[i % size];
      right[i] = source(first_row + i / size, second)[i % size];
    }
    __syncthreads();
  }

  // state = decay · state + keysᵀ · values / √size
  __device__ void absorb(int first_row, int count, float decay) const {
    stage(first_row, count, kKeys, kValues);
    const float scale = rsqrtf(size);
    for (int i = threadIdx.x; i < size * size; i += kThreads) {
      float sum = 0;
#pragma unroll 8
      for (int token = 0; token < count; ++token) {
        sum = fmaf(left[token * size + i / size], right[token * size + i % size], sum);
      }
      state[i] = fmaf(sum, scale, decay * state[i]);
    }
  }

  __device__ void answer(int first_row, int count) const {
    stage(first_row, count, kQueries, kGates);
    for (int token = threadIdx.x / 32; token < count; token += kThreads / 32) {
      float* gates = right + token * size;
      float squares = 0;
      for (int column = threadIdx.x % 32; column < size; column += 32) {
        float sum = 0;
#pragma unroll 8
        for (int i = 0; i < size; ++i)
          sum = fmaf(left[token * size + i], state[i * size + column], sum);
        squares = fmaf(sum, sum, squares);
        gates[column] = sum * silu(gates[column]);
      }
      const float factor = rsqrtf(sum_across<32>(squares) / size + job.epsilon);
      for (int column = threadIdx.x % 32; column < size; column += 32) {
        *job.output.at(first_row + token, blockIdx.x * size + column) =
            to_bf16(gates[column] * factor);
      }
    }
  }

  __device__ void run_frame(int lane) const {
    const int first = lane * job.batch.tokens, end = first + job.batch.tokens;
    const float logit = *job.input.at(end - 1, kDecays * job.heads * size + blockIdx.x);
    const float decay = expf((fminf(logit, 0) - log1pf(expf(-fabsf(logit)))) / job.decay_divisor);
    const int tile = job.causal ? 1 : kTileFloats / size;
    for (int row = first; row < end; row += tile) {
      absorb(row, min(tile, end - row), row == first ? decay : 1);
      if (job.causal) answer(row, 1);
    }
    for (int row = first; !job.causal && row < end; row += tile) answer(row, min(tile, end - row));
  }
};

// blockIdx is (head, lane).
__global__ void __launch_bounds__(kThreads) retain(const __grid_constant__ Retention job) {
  extern __shared__ __align__(1024) unsigned char shared[];
  release_next_kernel();
  const Lane* lanes = job.batch.lanes;
  const Lane& lane = lanes[blockIdx.y];
  if (lane.cache == nullptr || lane.continues_clip) return await_inputs();
  const int elements = job.head_size * job.head_size;
  float* floats = reinterpret_cast<float*>(shared);
  const Head head{job, floats + 2 * kTileFloats, floats, floats + kTileFloats, job.head_size};
  float* slots = reinterpret_cast<float*>(lane.cache + job.offset) + blockIdx.x * elements;
  for (int i = threadIdx.x; i < elements; i += kThreads) {
    head.state[i] = lane.frame == 0 ? 0 : slots[lane.retention_slot * job.slot_size + i];
  }
  await_inputs();

  head.run_frame(blockIdx.y);
  // The frames of a clip are neighbours, or have the other guidance lane between them.
  for (int last = blockIdx.y, next = last + 1; next < min(last + 3, job.batch.lane_count); ++next) {
    if (lanes[next].cache == lane.cache) head.run_frame(last = next);
  }
  for (int i = threadIdx.x; i < elements; i += kThreads) {
    slots[(1 - lane.retention_slot) * job.slot_size + i] = head.state[i];
  }
}

}  // namespace

void launch_retention(Stream& stream, const Retention& arguments) {
  const int floats = 2 * kTileFloats + arguments.head_size * arguments.head_size;
  stream.launch(retain,
                {dim3(arguments.heads, arguments.batch.lane_count), kThreads,
                 floats * static_cast<int>(sizeof(float))},
                arguments);
}

}  // namespace worldgen::gpu
