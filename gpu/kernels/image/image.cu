// Group norm, fused with the change of layout that the next GEMM needs.
//
// A block takes one sequence and the shortest run of channels that is whole groups and whole
// octets. Each thread keeps to one octet and strides over the pixels; the threads' sums then meet
// in shared memory in a fixed order. The image is small, so the first few pixels stay in registers.

#include <numeric>
#include <stdexcept>

#include "gpu/kernels/common/primitives.cuh"
#include "gpu/kernels/image/launches.h"

namespace worldgen::gpu {
namespace {

constexpr int kThreads = 512;
constexpr int kHeldPixels = 6;

struct NormBlocks : NormImage {
  int octets;           // of a block
  int group_size;       // channels
  float inverse_count;  // of a group's values
};

// Gives every thread the scale and shift of its octet's channels.
__device__ void group_statistics(const NormBlocks& job, const Octet& sums, const Octet& squares,
                                 int pixel_threads, Octet& scale, Octet& shift) {
  extern __shared__ __align__(1024) unsigned char shared[];
  const int channels = job.octets * 8;
  const int groups = channels / job.group_size;
  const int pitch = pixel_threads | 1;
  float2* partial = reinterpret_cast<float2*>(shared);  // [channels][pitch]
  float2* statistics = partial + channels * pitch;      // [groups]
  const int first = threadIdx.x % job.octets * 8;
  if (threadIdx.x / job.octets < pixel_threads) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      partial[(first + i) * pitch + threadIdx.x / job.octets] = {sums[i], squares[i]};
    }
  }
  __syncthreads();
  // First a channel for each eight threads, so that no chain of sums is long.
  for (int start = 0; start < channels; start += kThreads / 8) {
    const int channel = start + threadIdx.x / 8;
    float2 total{};
#pragma unroll 4
    for (int i = threadIdx.x % 8; channel < channels && i < pixel_threads; i += 8) {
      total.x += partial[channel * pitch + i].x;
      total.y += partial[channel * pitch + i].y;
    }
    total = {sum_across<8>(total.x), sum_across<8>(total.y)};
    __syncwarp();
    if (channel < channels && threadIdx.x % 8 == 0) partial[channel * pitch] = total;
  }
  __syncthreads();
  for (int group = threadIdx.x; group < groups; group += kThreads) {
    float2 total{};
    for (int channel = group * job.group_size; channel < (group + 1) * job.group_size; ++channel) {
      total.x += partial[channel * pitch].x;
      total.y += partial[channel * pitch].y;
    }
    const Moments moments(total.x, total.y, job.inverse_count, job.norm.epsilon, true);
    statistics[group] = {moments.mean, moments.inverse_deviation};
  }
  __syncthreads();
  int group = first / job.group_size;
  int in_group = first % job.group_size;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    scale[i] *= statistics[group].y;
    shift[i] = fmaf(-statistics[group].x, scale[i], shift[i]);
    if (++in_group == job.group_size) {
      in_group = 0;
      ++group;
    }
  }
}

// blockIdx is (run of channels, sequence). A block that has a multiprocessor to itself also has the
// registers to load its constants early.
template <bool kAlone>
__global__ void __launch_bounds__(kThreads, kAlone ? 1 : 2)
    norm_image(const __grid_constant__ NormBlocks job) {
  release_next_kernel();
  const ImageShape& shape = job.shape;
  const int pixel_threads = kThreads / job.octets;
  const int channel = (blockIdx.x * job.octets + threadIdx.x % job.octets) * 8;
  const int sequence_start = blockIdx.y * shape.pixels();
  const int first_pixel =
      threadIdx.x / job.octets < pixel_threads ? threadIdx.x / job.octets : shape.pixels();
  const int rest = first_pixel + kHeldPixels * pixel_threads;
  const bool normed = job.norm.weight != nullptr;
  Octet scale = Octet::ones();
  Octet shift{};
  const auto load_weights = [&] {
    scale = Octet::load_constant(job.norm.weight + channel);
    shift = Octet::load_constant(job.norm.bias + channel);
  };
  const auto target = [&](int pixel) -> Bf16* {
    if (pixel >= shape.pixels()) return nullptr;
    if (job.patch_places == nullptr) return job.normed.at(sequence_start + pixel, channel);
    const int2 place = __ldg(reinterpret_cast<const int2*>(job.patch_places + pixel));
    return job.patches.at(blockIdx.y * job.batch.tokens + place.x, place.y + channel);
  };
  Bf16* targets[kHeldPixels];
  if (kAlone && normed) load_weights();
#pragma unroll
  for (int i = 0; kAlone && i < kHeldPixels; ++i)
    targets[i] = target(first_pixel + i * pixel_threads);
  const auto load = [&](int pixel) {
    return pixel < shape.pixels()
               ? *reinterpret_cast<const uint4*>(job.image.at(sequence_start + pixel, channel))
               : uint4{};
  };
  await_inputs();
  uint4 held[kHeldPixels];
#pragma unroll
  for (int i = 0; i < kHeldPixels; ++i) held[i] = load(first_pixel + i * pixel_threads);

  if (normed) {
    Octet sums{};
    Octet squares{};
    const auto add = [&](uint4 bits) {
      const Octet values = Octet::unpack(bits);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        sums[i] += values[i];
        squares[i] = fmaf(values[i], values[i], squares[i]);
      }
    };
#pragma unroll
    for (const uint4& bits : held) add(bits);
    for (int pixel = rest; pixel < shape.pixels(); pixel += pixel_threads) add(load(pixel));
    if (!kAlone) load_weights();
    group_statistics(job, sums, squares, pixel_threads, scale, shift);
  }

  const auto store = [&](Bf16* to, uint4 bits) {
    Octet values = Octet::unpack(bits);
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = fmaf(values[i], scale[i], shift[i]);
    if (to != nullptr) values.store(to);
  };
#pragma unroll
  for (int i = 0; i < kHeldPixels; ++i)
    store(kAlone ? targets[i] : target(first_pixel + i * pixel_threads), held[i]);
  for (int pixel = rest; pixel < shape.pixels(); pixel += pixel_threads)
    store(target(pixel), load(pixel));
}

// blockIdx is (part of the sample, sequence).
__global__ void gather_patches(const __grid_constant__ GatherPatches job) {
  release_next_kernel();
  const int i = blockIdx.x * kThreads + threadIdx.x;
  const int pixel = min(i / job.shape.channels, job.shape.pixels() - 1);
  const int channel = i - pixel * job.shape.channels;
  const PatchPlace place = job.patch_places[pixel];
  await_inputs();
  if (channel >= job.shape.channels) return;
  const float value = *job.sample.at(blockIdx.y * job.shape.pixels() + pixel, channel);
  *job.patches.at(blockIdx.y * job.batch.tokens + place.token, place.column + channel) =
      to_bf16(value);
}

// What follows a convolution by cuDNN. A thread takes an octet.
__global__ void bias_silu(const __grid_constant__ BiasSilu job) {
  await_inputs();
  const size_t first = (size_t{blockIdx.x} * kThreads + threadIdx.x) * 8;
  if (first >= static_cast<size_t>(job.rows) * job.image.stride) return;
  Octet values = Octet::load(job.image.data + first);
  const Octet bias = Octet::load_constant(job.bias + first % job.image.stride);
#pragma unroll
  for (int i = 0; i < 8; ++i) values[i] = silu(values[i] + bias[i]);
  values.store(job.image.data + first);
}

}  // namespace

void launch_norm_image(Stream& stream, const NormImage& arguments) {
  const bool normed = arguments.norm.weight != nullptr;
  const int channels = normed ? arguments.shape.channels : arguments.image.stride;
  const int group_size = normed ? channels / arguments.norm.groups : kChannelPadding;
  // At least 32 bytes a pixel, which is what memory delivers at a time.
  int run = std::lcm(group_size, 8);
  if (run == 8 && channels % 16 == 0) run = 16;
  if (channels % run != 0 || run > 8 * kThreads) {
    throw std::runtime_error("group norm on a GPU needs channels in whole groups of 8");
  }
  const int shared_bytes = run * ((kThreads * 8 / run | 1) + 1) * sizeof(float2);
  const bool alone =
      channels / run * arguments.batch.sequence_count <= stream.limits().multiprocessors;
  stream.launch(
      alone ? norm_image<true> : norm_image<false>,
      {dim3(channels / run, arguments.batch.sequence_count), kThreads, shared_bytes},
      NormBlocks{arguments, run / 8, group_size, 1.0F / group_size / arguments.shape.pixels()});
}

void launch_gather_patches(Stream& stream, const GatherPatches& arguments) {
  const int parts = divide_up(arguments.shape.pixels() * arguments.shape.channels, kThreads);
  stream.launch(gather_patches, {dim3(parts, arguments.batch.sequence_count), kThreads}, arguments);
}

void launch_bias_silu(Stream& stream, const BiasSilu& arguments) {
  const size_t octets = static_cast<size_t>(arguments.rows) * arguments.image.stride / 8;
  stream.launch(bias_silu, {static_cast<unsigned>((octets + kThreads - 1) / kThreads), kThreads},
                arguments);
}

}  // namespace worldgen::gpu
