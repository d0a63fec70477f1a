#pragma once

// How products and attention are cut into blocks. The choice affects speed and never the result.

#include <cstdint>
#include <initializer_list>

#include "gpu/runtime.h"

namespace worldgen::gpu {

constexpr int kBarrierBytes = 1024;  // at the start of shared memory; keeps tiles aligned
constexpr int kMaxStages = kBarrierBytes / 16 - 1;

enum class InputKind { kStreamed, kResident, kPixels };
enum class Shared { kNothing, kInput, kWeights };  // by a pair of blocks

struct GemmShape {
  int rows = 0, columns = 0;
  int panels = 0, splits = 1;  // there are this many panels in each split
  InputKind input = InputKind::kStreamed;
  int resident_row_bytes = 0;  // shared memory that the input keeps for each row
};

struct TileSize {
  int width = 0, warpgroups = 0;
  bool pairs = false;
};

struct Tiling {
  TileSize tile;
  int rows = 0;  // of a block: 64 a warpgroup, or fewer to spread a small batch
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

// How many of its `items` a block takes in a row, when there are `rows` such rows of items and room
// for `slots` blocks at once.
int choose_run_length(int items, int64_t rows, int slots);

}  // namespace worldgen::gpu
