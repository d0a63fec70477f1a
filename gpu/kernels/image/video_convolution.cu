// A VAE's large convolutions, on Hopper's warpgroup instructions.
//
// A tile is 32 by 16 pixels of one frame, and a run of output channels. For every frame that it
// reads and every 16 of its channels, one warpgroup copies the tile with a border of one pixel, and
// the weights. Two others multiply. To the tensor cores 8 by 8 pixels are 64 rows, so each of the
// filter's nine taps reads the same copy from another start. Blocks stay, and take tiles in turn.

#include <algorithm>

#include "gpu/kernels/common/tile_engine.cuh"
#include "gpu/kernels/common/view.cuh"
#include "gpu/kernels/image/launches.h"

namespace worldgen::gpu {
namespace {

constexpr int kTileColumns = 32, kTileRows = 16;
constexpr int kCopiedColumns = kTileColumns + 2, kCopiedPixels = kCopiedColumns * (kTileRows + 2);
constexpr int kPlaneBytes = 16 * kCopiedPixels;  // an octet of each pixel
constexpr int kTaps = 9;
constexpr int kStages = 4;
constexpr int kBarrierBytes = 128;
constexpr int kThreads = 3 * kWarpgroupThreads;

__host__ __device__ constexpr int weight_bytes(int width) {
  return kTaps * width * kChannelPadding * 2;
}
__host__ __device__ constexpr int stage_bytes(int width) {
  return 2 * kPlaneBytes + weight_bytes(width);
}

__host__ __device__ int tile_count(const ConvolveVideo& job) {
  const ImageShape& shape = job.output.shape;
  return job.output.frames * divide_up(shape.channels, job.tile_width) *
         divide_up(shape.width, kTileColumns) * divide_up(shape.height, kTileRows);
}

#ifdef WORLDGEN_HOPPER

// Tiles that read the same pixels are neighbours, so they find them in L2.
struct Tile {
  int frame, run, left, top;

  __device__ Tile(const ConvolveVideo& job, unsigned index) {
    const ImageShape& shape = job.output.shape;
    const unsigned frames = job.output.frames, runs = divide_up(shape.channels, job.tile_width);
    const unsigned place = index / frames / runs, across = divide_up(shape.width, kTileColumns);
    frame = index % frames;
    run = index / frames % runs;
    left = place % across * kTileColumns;
    top = place / across * kTileRows;
  }
};

template <int kWidth>
struct Stages {
  uint32_t start;

  __device__ uint32_t full(unsigned step) const { return start + 16 * (step % kStages); }
  __device__ uint32_t empty(unsigned step) const { return full(step) + 8; }
  __device__ static int parity(unsigned step) { return step / kStages % 2; }
  __device__ uint32_t pixels(unsigned step) const {
    return start + kBarrierBytes + step % kStages * stage_bytes(kWidth);
  }
  __device__ uint32_t weights(unsigned step) const { return pixels(step) + 2 * kPlaneBytes; }
};

// One frame of the input or of the history. It has no data if it counts as zeros.
struct Source {
  const Fp16* data;
  int pixel_stride;

  __device__ Source(const ConvolveVideo& job, int frame) {
    const History& history = job.history;
    const ImageShape& shape = job.input.shape;
    pixel_stride = shape.channels * (frame < 0 ? 1 : job.input.interleaved);
    if (frame < 0) {
      Fp16* state = history.sequence->state;
      data =
          state == nullptr ? nullptr : Clip{state + history.offset, 2, shape}.at(frame + 2, 0, 0);
    } else {
      data = frame + 1 < job.input.frames && history.starts() ? nullptr : job.input.at(frame, 0, 0);
    }
  }
};

// All blocks start a tile at once, and would wait together for memory. A thread takes a column.
template <int kWidth>
__device__ void prefetch_addend(const ConvolveVideo& job, const Tile& tile, int thread) {
  const ImageShape& shape = job.output.shape;
  const int x = tile.left + thread % kTileColumns, channel = thread / kTileColumns * 32;
  if (job.addend == nullptr || x >= shape.width || channel >= min(kWidth, shape.channels)) return;
  const Fp16* from = job.addend + (job.output.at(tile.frame, tile.top, x) - job.output.data) +
                     tile.run * kWidth + channel;
#pragma unroll 1
  for (int rows = min(kTileRows, shape.height - tile.top); rows > 0; --rows) {
    prefetch(from);
    from += shape.width * shape.channels;
  }
}

// A thread takes one octet of a column of pixels.
template <int kWidth>
__device__ void copy_tiles(const ConvolveVideo& job, Stages<kWidth> stages) {
  const ImageShape &in = job.input.shape, &out = job.output.shape;
  const int thread = threadIdx.x % kWarpgroupThreads, shift = out.width > in.width ? 1 : 0;
  const bool copies_weights = warp_uniform(thread / 32) == 3;
  // A stage counts as full one step later, so that the next one's copies are under way by then.
  const auto publish = [&](unsigned step) {
    publish_shared_writes();
    arrive(stages.full(step));
  };
  unsigned step = 0;
#pragma unroll 1
  for (int index = blockIdx.x; index < tile_count(job); index += gridDim.x) {
    const Tile tile(job, index);
    prefetch_addend<kWidth>(job, tile, thread);
    const int x = tile.left - 1 + thread / 2;
    const Fp16* weights = job.weights + tile.run * job.history.reads * in.channels * kTaps * kWidth;
#pragma unroll 1
    for (int age = 0; age < job.history.reads; ++age) {
      const Source source(job, tile.frame - age);
#pragma unroll 1
      for (int channel = thread % 2 * 8; channel < in.channels;
           channel += kChannelPadding, ++step) {
        if (step >= kStages) await_phase(stages.empty(step), stages.parity(step) ^ 1);
        if (copies_weights) {
          __syncwarp();
          expect_copies(stages.full(step), weight_bytes(kWidth));
          copy_tile(stages.weights(step), weights, weight_bytes(kWidth), stages.full(step),
                    cache_policy(false));
        }
        weights += weight_bytes(kWidth) / 2;
        const uint32_t to = stages.pixels(step) + thread % 2 * kPlaneBytes + thread / 2 * 16;
#pragma unroll 1
        for (int row = 0; row < kTileRows + 2 && thread < 2 * kCopiedColumns; ++row) {
          const int y = tile.top - 1 + row;
          const bool present =
              source.data != nullptr && x >= 0 && x < out.width && y >= 0 && y < out.height;
          const size_t pixel = (y >> shift) * in.width + (x >> shift);
          copy_16(to + row * kCopiedColumns * 16,
                  present ? source.data + pixel * source.pixel_stride + channel : job.weights,
                  present);
        }
        close_copy_group();
        await_copy_groups<1>();
        if (step > 0) publish(step - 1);
      }
    }
  }
  await_copy_groups<0>();
  publish(step - 1);
}

// A warpgroup has 8 rows of the tile, as four squares. A warp has two of those rows.
template <int kWidth>
__device__ void multiply_tiles(const ConvolveVideo& job, Stages<kWidth> stages, int warp) {
  constexpr int kSquares = kTileColumns / 8, kGroups = kWidth / kFeatureGroup;
  const ImageShape& out = job.output.shape;
  const int lane = threadIdx.x % 32,
            steps = job.history.reads * job.input.shape.channels / kChannelPadding;
  unsigned step = 0;
#pragma unroll 1
  for (int index = blockIdx.x; index < tile_count(job); index += gridDim.x) {
    const Tile tile(job, index);
    const int x = tile.left + lane / 4, y = tile.top + 2 * warp,
              channel = tile.run * kWidth + lane % 4 * 8;
    const size_t first = job.output.at(tile.frame, y, x) + channel - job.output.data;
    // Calls visit(square, group, row, offset in the output, whether that exists).
    const auto for_octets = [&](const auto& visit) {
#pragma unroll
      for (int i = 0; i < kSquares * kGroups * 2; ++i) {
        const int square = i / 2 / kGroups, group = i / 2 % kGroups, row = i % 2;
        visit(square, group, row,
              first + (row * out.width + 8 * square) * out.channels + group * kFeatureGroup,
              x + 8 * square < out.width && y + row < out.height &&
                  channel + group * kFeatureGroup < out.channels);
      }
    };
    float sums[kSquares][kWidth / 2];
    for_octets([&](int square, int group, int row, size_t at, bool exists) {
      const Octet addend = job.addend != nullptr && exists ? load_fp16(job.addend + at) : Octet{};
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[square][sum_index(group, row, i)] = addend[i];
    });

#pragma unroll
    for (auto& square : sums) pin(square);
    int left = steps;
#pragma unroll 1
    do {
      const uint64_t pixels = descriptor({stages.pixels(step) + warp / 4 * 8 * kCopiedColumns * 16,
                                          0, kCopiedColumns * 16, kPlaneBytes});
      const uint64_t weights = descriptor({stages.weights(step), 0, 256, 128});
      await_phase(stages.full(step), stages.parity(step));
      begin_products();
      // A descriptor counts in 16 bytes, which is a pixel.
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
#pragma unroll
        for (int square = 0; square < kSquares; ++square) {
          add_fp16_product<kWidth>(sums[square],
                                   pixels + tap / 3 * kCopiedColumns + tap % 3 + 8 * square,
                                   weights + tap * 2 * kWidth);
        }
      }
      close_products();
      await_products<1>();
      if (left < steps && lane == 0) arrive(stages.empty(step - 1));
      ++step;
    } while (--left > 0);
    await_products<0>();
#pragma unroll
    for (auto& square : sums) pin(square);
    if (lane == 0) arrive(stages.empty(step - 1));

    for_octets([&](int square, int group, int row, size_t at, bool exists) {
      Octet values = Octet::load_constant(job.bias + channel + group * kFeatureGroup);
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] += sums[square][sum_index(group, row, i)];
      if (exists) store_fp16(values, job.output.data + at);
    });
  }
}

#endif

template <int kWidth>
__global__ void __launch_bounds__(kThreads, 1)
    convolve_video(const __grid_constant__ ConvolveVideo job) {
#ifdef WORLDGEN_HOPPER
  extern __shared__ __align__(1024) unsigned char shared[];
  const Stages<kWidth> stages{warp_uniform(shared_address(shared))};
  if (threadIdx.x < kStages) {
    init_barrier(stages.full(threadIdx.x), kWarpgroupThreads + 1);
    init_barrier(stages.empty(threadIdx.x), 8);
    publish_shared_writes();
  }
  __syncthreads();
  await_inputs();
  const int warp = warp_uniform(threadIdx.x / 32);
  if (warp >= 8) {
    shrink_registers<40>();
    copy_tiles(job, stages);
  } else {
    grow_registers<232>();
    multiply_tiles(job, stages, warp);
  }
#else
  __trap();
#endif
}

}  // namespace

void launch_video_convolution(Stream& stream, const ConvolveVideo& job) {
  stream.launch(job.tile_width == kWideVideoTile ? convolve_video<kWideVideoTile>
                                                 : convolve_video<kNarrowVideoTile>,
                {dim3(std::min(tile_count(job), stream.limits().multiprocessors)), kThreads,
                 kBarrierBytes + kStages * stage_bytes(job.tile_width)},
                job);
}

}  // namespace worldgen::gpu
