// Work on weights that is done once, and that would slow the start if the host did it.

#include "gpu/kernels/launches.h"
#include "gpu/kernels/primitives.cuh"

namespace worldgen::gpu {
namespace {

constexpr int kThreads = 128;

// A block for each row.
__global__ void pack_rows(const __grid_constant__ PackRows job) {
  await_inputs();
  const Weights& weights = job.weights;
  const int row = packed_row(blockIdx.x);
  for (int column = 8 * threadIdx.x; column < job.source.stride; column += 8 * kThreads) {
    const Octet values = Octet::load(job.source.at(blockIdx.x, column));
    if (weights.longest_row == 0) {
      values.store(weights.matrix.at(row, column));
    } else {
      (values * (kLargestFp8 / weights.longest_row)).store_fp8(weights.matrix, row, column);
    }
  }
}

// A warp for each row.
__global__ void measure_rows(const __grid_constant__ MeasureRows job) {
  await_inputs();
  float sum = 0;
  float squares = 0;
  for (int column = 8 * threadIdx.x; column < job.source.stride; column += 8 * 32) {
    Octet::load(job.source.at(blockIdx.x, column)).add_moments(sum, squares);
  }
  // Positive floats are ordered like their bits, and a maximum does not depend on the order.
  const int length = __float_as_int(sqrtf(sum_across<32>(squares)));
  if (threadIdx.x == 0) atomicMax(reinterpret_cast<int*>(job.longest), length);
}

// blockIdx is (action, run of features).
__global__ void project_vectors(const __grid_constant__ ProjectVectors job) {
  await_inputs();
  const Weights& weights = job.weights;
  const int feature = blockIdx.y * kThreads + threadIdx.x;
  if (feature >= weights.matrix.rows) return;
  float sum = weights.bias == nullptr ? 0 : weights.bias[feature];
  for (int column = 0; column < weights.panels * kPanelColumns; column += 8) {
    const Octet row = Octet::load(weights.matrix.at(packed_row(feature), column));
    const Octet vector = Octet::load(job.vectors.at(blockIdx.x, column));
#pragma unroll
    for (int i = 0; i < 8; ++i) sum = fmaf(row[i], vector[i], sum);
  }
  *job.products.at(blockIdx.x, feature) = sum;
}

}  // namespace

void launch_pack_rows(Stream& stream, const PackRows& arguments) {
  stream.launch(pack_rows, {dim3(arguments.outputs), kThreads}, arguments);
}

void launch_measure_rows(Stream& stream, const MeasureRows& arguments) {
  stream.launch(measure_rows, {dim3(arguments.outputs), 32}, arguments);
}

void launch_project_vectors(Stream& stream, const ProjectVectors& arguments) {
  const dim3 grid(arguments.actions, divide_up(arguments.weights.matrix.rows, kThreads));
  stream.launch(project_vectors, {grid, kThreads}, arguments);
}

}  // namespace worldgen::gpu
