#pragma once

// The Inputs of gemm.cuh whose rows are tokens.

#include "gpu/kernels/gemm/gemm.cuh"
#include "gpu/kernels/gemm/launches.h"

namespace worldgen::gpu {

// Panels that an earlier kernel wrote.
struct StreamedPanels : PlainInput {
  static constexpr InputKind kKind = InputKind::kStreamed;
  static constexpr bool kStreamed = true;
  Panels panels;

  struct Walk {
    uint32_t offset;
    __device__ Operand next(uint32_t stage, int /*panel*/, int step) const {
      return {stage + offset, step};
    }
  };

  __device__ void load(unsigned char* /*resident*/, int /*first_row*/, int /*end_row*/,
                       int /*tile_rows*/, int /*warpgroup*/) const {
    await_inputs();
  }
  __device__ Walk walk(uint32_t /*resident*/, int /*tile_rows*/, int warpgroup) const {
    return {static_cast<uint32_t>(warpgroup) * 64 * kPanelRowBytes};
  }
};

// The same for a large layer. Memory would be idle between two such GEMMs, so each block ends
// by asking for its share of the next one's first weights.
struct WidePanels : StreamedPanels {
  static constexpr bool kBiased = false;
  Lookahead next;
  int split_count;

  WidePanels(const WideInput& input, int splits)
      : StreamedPanels{{}, input.panels}, next(input.next_weights), split_count(splits) {}

  int splits() const { return split_count; }
  __device__ void look_ahead() const {
    constexpr int kPiece = 2048;
    const int pieces = next.bytes / kPiece;
    const int block = blockIdx.y * gridDim.x + blockIdx.x;
    for (int i = block * 32 + threadIdx.x % 32; i < next.runs * pieces;
         i += gridDim.x * gridDim.y * 32) {
      prefetch(static_cast<const char*>(next.data) + i % next.runs * next.stride +
                   i / next.runs * kPiece,
               kPiece);
    }
  }
};

struct Fp8Panels : WidePanels {
  static constexpr bool kFp8 = true;
  struct Row {
    const float* bias;
    const float* length;
    float factor;
  };
  Rows<float> lengths;
  float unit;

  Fp8Panels(const WideInput& input, int splits, const Weights& weights)
      : WidePanels(input, splits),
        lengths(input.lengths),
        unit(input.bound / kLargestFp8 * (weights.longest_row / kLargestFp8)) {}

  __device__ Row row(int index, const Weights& /*weights*/) const {
    return {nullptr, lengths.at(index, 0), 0};
  }
  __device__ void measure(Row (&rows)[2]) const {
    for (Row& row : rows) row.factor = lengths.data == nullptr ? unit : *row.length * unit;
  }
};

// With the tiles that suit those two.
template <typename Input, typename Output>
void launch_wide(Stream& stream, const Weights& weights, int rows, const Input& input,
                 const Output& output) {
  if constexpr (!Input::kFp8) {
    if (weights.is_int4())
      return launch_gemm(stream, weights, rows, input, output, WideInt4Tiles{});
  }
  launch_gemm<Tile<64, 2>, Tile<128, 2>, Tile<256, 2>, Tile<64, 2, true>, Tile<128, 2, true>,
              Tile<256, 2, true>>(stream, weights, rows, input, output);
}

// The second half of a NormAhead. The scaled rows stay in shared memory for all the block's column
// tiles. The mean and the shift go into the starting sums, so a result needs only one factor.
struct ScaledResidual : NormedInput, PlainInput {
  static constexpr InputKind kKind = InputKind::kResident;
  static constexpr bool kStreamed = false;
  struct Row {
    const float* bias;
    const float4* sums;  // this thread's first two groups
    float factor, deviation, mean;
  };

  struct Walk {
    uint32_t first, panel_bytes;
    __device__ Operand next(uint32_t /*stage*/, int panel, int step) const {
      return {first + panel * panel_bytes, step};
    }
  };

  __host__ __device__ int panels() const { return divide_up(features, kPanelColumns); }
  int resident_row_bytes() const { return panels() * kPanelRowBytes; }

  __device__ Walk walk(uint32_t resident, int tile_rows, int warpgroup) const {
    return {resident + warpgroup * 64 * kPanelRowBytes,
            static_cast<uint32_t>(tile_rows) * kPanelRowBytes};
  }

  __device__ Row row(int index, const Weights& /*weights*/) const {
    return {shift_product.of(batch.sequences[index / batch.tokens]),
            reinterpret_cast<const float4*>(sums.at(index, 0)) + threadIdx.x % 4};
  }

  __device__ void load(unsigned char* resident, int first_row, int /*end_row*/, int tile_rows,
                       int /*warpgroup*/) const {
    await_inputs();
    copy_resident(resident, scaled, panels(), first_row, tile_rows);
  }
  __device__ void await_load(const unsigned char* resident) const { await_resident(resident); }

  // A row of sums is padded with zeros to 16 panels' worth, so four loads can be in flight at once.
  __device__ void measure(Row (&rows)[2]) const {
    float2 totals[2] = {};
    int panel = 0;
#pragma unroll 1
    do {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float4 two = rows[i % 2].sums[panel + i / 2 * 4];
        totals[i % 2].x += two.x + two.z;
        totals[i % 2].y += two.y + two.w;
      }
    } while ((panel += 8) < panels());
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Moments moments(sum_across<4>(totals[half].x), sum_across<4>(totals[half].y),
                            __fdividef(1, features), epsilon, scale_product.data != nullptr);
      rows[half].mean = moments.mean;
      rows[half].factor = moments.inverse_deviation;
      rows[half].deviation = __fdividef(1, moments.inverse_deviation);
    }
  }

  template <int kCount>
  __device__ void adjust_bias(float (&starts)[kCount], const Row (&rows)[2], int feature) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) starts[i] *= rows[i / 2 % 2].deviation;
    if (scale_product.data == nullptr) return;
#pragma unroll
    for (int octet = 0; octet < kCount / 8; ++octet) {
      const Row& row = rows[octet % 2];
      const Octet products =
          Octet::load_constant(row.bias + (scale_product.data - shift_product.data) + feature +
                               octet / 2 * kFeatureGroup);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& start = starts[sum_index(octet / 2, octet % 2, i)];
        start = fmaf(-row.mean, products[i], start);
      }
    }
  }
};

}  // namespace worldgen::gpu
