// What lies between two large GEMMs: the sum of the first one's splits, its gate, the residual,
// and the second one's adaLN. A block takes a row and a thread an octet, so all of a
// row's loads are in flight at once. Of thousands of rows a block takes several in turn, since
// loading the adaLN vectors costs as much as the row.
//
// A residual in bf16 has nothing pending. If its row fits in a warp's registers, a warp takes it,
// and needs no barrier.

#include <algorithm>

#include "gpu/kernels/common/block_sums.cuh"
#include "gpu/kernels/common/warp_row.cuh"
#include "gpu/kernels/gemm/launches.h"

namespace worldgen::gpu {
namespace {

constexpr int kLoopingThreads = 256, kLoopingBlocks = 3;  // at most, and on each multiprocessor

constexpr int kInBf16 = -1;  // in place of a count of splits

// A thread's octet of one row, as it arrives.
template <int kSplits>
struct RowInput {
  Octet residual;
  uint4 parts[kSplits > 0 ? kSplits : 1];

  __device__ RowInput(const NormRows& job, int row, int column)
      : residual(Octet::load(job.residual.at(row, column))) {
#pragma unroll
    for (int split = 0; split < kSplits; ++split) {
      parts[split] = *reinterpret_cast<const uint4*>(
          job.pending.sums.at(split * job.batch.rows() + row, column));
    }
  }
  __device__ Octet values() const { return residual; }
};

template <>
struct RowInput<kInBf16> {
  uint4 bits;

  __device__ RowInput(const NormRows& job, int row, int column)
      : bits(*reinterpret_cast<const uint4*>(job.bf16_residual.at(row, column))) {}
  __device__ Octet values() const { return Octet::unpack(bits); }
};

__host__ __device__ int padded_features(const NormRows& job) {
  return round_up(job.features, kPanelColumns);
}

__device__ void write_normed(const NormRows& job, int row, bool inside, int column, Octet values,
                             const Octet& scale, const Octet& shift,
                             float (&totals)[3][kMaxRowWarps]) {
  if (!inside) values = {};
  if (job.centres) {
    float sum = 0;
    float squares = 0;
    values.add_moments(sum, squares);
    const float mean = __fdividef(block_sum(sum, totals[2]), job.features);
#pragma unroll
    for (int i = 0; i < 8; ++i)
      values[i] = 8 * threadIdx.x + i < job.features ? values[i] - mean : 0;
  }
  if (job.divides) {
    const float squares = block_squares(values, totals[0]);
    values = values * rsqrtf(__fdividef(squares, job.features) + job.epsilon);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    values[i] = fmaf(values[i], scale[i], shift[i]);
    if (job.silu) values[i] = silu(values[i]);
  }
  if (job.lengths.data == nullptr) {
    if (inside) values.store(job.normed.at(row, column));
    return;
  }
  const float squares = block_squares(values, totals[1]) + 1e-30F;
  const float inverse = rsqrtf(squares);
  if (threadIdx.x == 0) *job.lengths.at(row, 0) = squares * inverse;
  if (inside) (values * (kLargestFp8 * inverse)).store_fp8(job.normed, row, column);
}

template <int kSplits, bool kLoops = false>
__global__ void __launch_bounds__(kLoops ? kLoopingThreads : 32 * kMaxRowWarps,
                                  kLoops ? kLoopingBlocks : 0)
    norm_rows(const __grid_constant__ NormRows job) {
  __shared__ float totals[2][3][kMaxRowWarps];  // for even and odd turns
  release_next_kernel();
  const bool inside = 8 * threadIdx.x < padded_features(job);
  const int column = inside ? 8 * threadIdx.x : 0;
  const Sequence& sequence = job.batch.sequences[blockIdx.x / job.batch.tokens];
  const auto vector = [&](const AdaLnVector& from) {
    return from.data == nullptr || !inside ? Octet{}
                                           : Octet::load_constant(from.of(sequence) + column);
  };
  const Octet gate = kSplits > 0 ? vector(job.gate) : Octet{};
  const Octet scale = job.scale.data == nullptr ? Octet::ones() : vector(job.scale);
  const Octet shift = vector(job.shift);
  const Octet bias = kSplits > 0 ? vector({job.pending.bias}) : Octet{};
  await_inputs();

  RowInput<kSplits> next(job, blockIdx.x, column);
#pragma unroll 1
  for (int row = blockIdx.x, turn = 0;; row += gridDim.x, turn ^= 1) {
    Octet values = next.values();
    if constexpr (kSplits > 0) {
      Octet sum = bias;
#pragma unroll
      for (const uint4& bits : next.parts) {
        const Octet part = Octet::unpack(bits);
#pragma unroll
        for (int i = 0; i < 8; ++i) sum[i] += part[i];
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = fmaf(gate[i], sum[i], values[i]);
      if (inside) values.store(job.residual.at(row, column));
    }
    const bool more = kLoops && row + gridDim.x < job.batch.rows();
    if (more) next = {job, row + static_cast<int>(gridDim.x), column};
    if (job.normed.data != nullptr)
      write_normed(job, row, inside, column, values, scale, shift, totals[turn]);
    if (!more) return;
  }
}

__global__ void __launch_bounds__(32 * kWarpRows, 5)
    norm_bf16_rows(const __grid_constant__ NormRows job) {
  release_next_kernel();
  const int row = min(blockIdx.x * kWarpRows + threadIdx.x / 32, job.batch.rows() - 1);
  const Sequence& sequence = job.batch.sequences[row / job.batch.tokens];
  const float *scale = job.scale.of(sequence), *shift = job.shift.of(sequence);
  for (int column = 32 * threadIdx.x; column < job.features; column += 32 * blockDim.x) {
    if (scale != nullptr) prefetch_to_l1(scale + column);
    if (shift != nullptr) prefetch_to_l1(shift + column);
  }
  await_inputs();

  WarpRow held(job.features,
               [&](int column) { return Octet::load(job.bf16_residual.at(row, column)); });
  const float mean = job.centres ? __fdividef(held.sum(), job.features) : 0;
  held.for_each([&](int /*column*/, Octet& values) {
    for (float& value : values.v) value -= mean;
  });
  const float factor =
      job.divides ? rsqrtf(__fdividef(held.squares(), job.features) + job.epsilon) : 1;
  held.for_each([&](int column, Octet& values) {
    const Octet scales = scale == nullptr ? Octet::ones() : Octet::load_constant(scale + column);
    const Octet shifts = shift == nullptr ? Octet{} : Octet::load_constant(shift + column);
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = fmaf(values[i] * factor, scales[i], shifts[i]);
  });
  if (job.lengths.data == nullptr) {
    return held.for_each(
        [&](int column, Octet& values) { values.store(job.normed.at(row, column)); });
  }
  const float squares = held.squares() + 1e-30F, inverse = rsqrtf(squares);
  if (threadIdx.x % 32 == 0) *job.lengths.at(row, 0) = squares * inverse;
  held.for_each([&](int column, Octet& values) {
    (values * (kLargestFp8 * inverse)).store_fp8(job.normed, row, column);
  });
}

}  // namespace

void launch_norm_rows(Stream& stream, const NormRows& job) {
  const int splits = job.bf16_residual.data != nullptr ? kInBf16 : job.pending.splits;
  const int threads = round_up(padded_features(job) / 8, 32);
  if (splits == kInBf16 && job.features <= WarpRow::kMostFeatures &&
      job.features % kPanelColumns == 0 && !job.silu) {
    return stream.launch(norm_bf16_rows,
                         {dim3(divide_up(job.batch.rows(), kWarpRows)), 32 * kWarpRows}, job);
  }
  const int resident =
      stream.limits().multiprocessors * std::min(16, kLoopingBlocks * kLoopingThreads / threads);
  const bool rows_share_vectors = job.gate.stride + job.scale.stride + job.shift.stride == 0;
  if (rows_share_vectors && splits == 1 && threads <= kLoopingThreads &&
      job.batch.rows() >= 4 * resident) {
    return stream.launch(norm_rows<1, true>, {dim3(resident), threads}, job);
  }
  const auto kernel = splits == kInBf16 ? norm_rows<kInBf16>
                      : splits == 0     ? norm_rows<0>
                      : splits == 1     ? norm_rows<1>
                      : splits == 2     ? norm_rows<2>
                                        : norm_rows<4>;
  stream.launch(kernel, {dim3(job.batch.rows()), threads}, job);
}

}  // namespace worldgen::gpu
