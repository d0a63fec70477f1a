#pragma once

// How gemm.cuh cuts a GEMM into blocks. The choice affects speed and never the result.

#include <initializer_list>

#include "gpu/runtime/layouts.h"
#include "gpu/runtime/stream.h"

namespace worldgen::gpu {

constexpr int kBarrierBytes = 1024;  // at the start of shared memory; keeps tiles aligned
constexpr int kMaxStages = kBarrierBytes / 16 - 1;
constexpr int kMaxInt4Stages = kMaxStages / 2;  // which have twice the barriers

constexpr int kTransposedPitch = 72;  // floats, for a row's 64 sums on their way out

// The input's rows and a panel of weights. In int4 they are packed, and may be expanded as well.
WORLDGEN_HOST_DEVICE constexpr int stage_bytes(int width, int input_rows, bool is_int4,
                                               bool expands) {
  const int packed = is_int4 ? round_up(kPanelRowBytes + panel_bytes(width, true), 1024) : 0;
  return (input_rows + (is_int4 && !expands ? 0 : width)) * kPanelRowBytes + packed;
}

enum class InputKind { kStreamed, kResident, kPixels };
enum class Shared { kNothing, kInput, kWeights };  // by a pair of blocks

struct GemmShape {
  int rows = 0, columns = 0;
  int panels = 0, splits = 1;  // there are this many panels in each split
  InputKind input = InputKind::kStreamed;
  int resident_row_bytes = 0;  // shared memory that the input keeps for each row
  bool is_int4 = false;
};

struct TileSize {
  int width = 0, warpgroups = 0;
  bool pairs = false, is_int4 = false;
  bool expands = false;  // int4, in shared memory
  int rows = 0;          // in transposed_gemm.cuh; others have up to 64 for each warpgroup

  WORLDGEN_HOST_DEVICE constexpr bool is_transposed() const { return rows > 0; }
  bool operator==(const TileSize& other) const {
    return width == other.width && warpgroups == other.warpgroups && pairs == other.pairs &&
           is_int4 == other.is_int4 && rows == other.rows;
  }
};

struct Tiling {
  TileSize tile;
  int rows = 0;  // of a block: all of the tile's, or fewer to spread a small batch
  int tiles_per_block = 1;
  int stages = 0;
  bool staggered = false;
  Shared shared = Shared::kNothing;
  bool refills = true;  // otherwise nothing waits for a stage to be free
};

int resident_bytes(const GemmShape& shape, const Tiling& tiling);
int shared_bytes(const GemmShape& shape, const Tiling& tiling);
int block_count(const GemmShape& shape, const Tiling& tiling);

Tiling choose_tiling(const GemmShape& shape, std::initializer_list<TileSize> compiled,
                     const DeviceLimits& limits);

}  // namespace worldgen::gpu
