// Work on weights that is done once, and that would slow the start if the host did it.

#include <cuda_fp16.h>

#include "core/base/nibbles.h"
#include "gpu/kernels/gemm/int4.cuh"
#include "gpu/kernels/gemm/launches.h"

namespace worldgen::gpu {
namespace {

constexpr int kThreads = 128;

// A block for each row.
__global__ void pack_rows(const __grid_constant__ PackRows job) {
  await_inputs();
  const Weights& weights = job.weights;
  const int row = packed_row(interleaved_feature(blockIdx.x, job.layer, job.layers));
  for (int column = 8 * threadIdx.x; column < job.source.stride; column += 8 * kThreads) {
    const Octet values = Octet::load(job.source.at(blockIdx.x, column));
    if (weights.longest_row == 0) {
      values.store(weights.matrix.at(row, column));
    } else {
      (values * (kLargestFp8 / weights.longest_row)).store_fp8(weights.matrix, row, column);
    }
  }
}

// A thread for each output; blockIdx.y is one of its words.
__global__ void pack_codes(const __grid_constant__ PackCodes job) {
  await_inputs();
  const int output = blockIdx.x * kThreads + threadIdx.x;
  const int first = blockIdx.y / 4 * 32 + blockIdx.y % 4 * 2;
  if (output >= job.outputs) return;
  const auto nibble = [&](const Rows<const uint32_t>& words, int row) {
    return *words.at(row, output / 8) >> 4 * nibble_of(output) & 15;
  };
  uint32_t word = 0;
  for (int i = 0; i < 8; ++i) {
    const int input = first + i / 2 * 8 + i % 2;
    if (input < job.inputs) word |= nibble(job.codes, input) << Int4Block::shift(input);
  }
  const int row = packed_row(interleaved_feature(output, job.layer, job.layers));
  Int4Block& block = *job.weights.block(first / kPanelColumns, row);
  block.word(row, first) = word;
  if (first % kPanelColumns != 0) return;
  const int group = first / job.group;
  block.steps[row % kFeatureGroup] =
      pack_bf16(__half2float(__ushort_as_half(*job.scales.at(group, output))),
                -128.0F - nibble(job.zeros, group));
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
    const Octet row = load_weights(weights, packed_row(feature), column);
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

void launch_pack_codes(Stream& stream, const PackCodes& arguments) {
  const dim3 grid(divide_up(arguments.outputs, kThreads), 4 * divide_up(arguments.inputs, 32));
  stream.launch(pack_codes, {grid, kThreads}, arguments);
}

void launch_measure_rows(Stream& stream, const MeasureRows& arguments) {
  stream.launch(measure_rows, {dim3(arguments.outputs), 32}, arguments);
}

void launch_project_vectors(Stream& stream, const ProjectVectors& arguments) {
  const dim3 grid(arguments.actions, divide_up(arguments.weights.matrix.rows, kThreads));
  stream.launch(project_vectors, {grid, kThreads}, arguments);
}

}  // namespace worldgen::gpu
