#include "gpu/kernels/tiling.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "gpu/layouts.h"

namespace worldgen::gpu {
namespace {

int stage_bytes(const GemmShape& shape, const Tiling& tiling) {
  const int input_rows = shape.input == InputKind::kStreamed ? tiling.rows : 0;
  return (tiling.tile.width + input_rows) * kPanelRowBytes;
}

// Gives the tiling as many stages as it can use within `budget` bytes, if that is enough.
std::optional<Tiling> with_stages(const GemmShape& shape, Tiling tiling, int budget) {
  const int useful = shape.panels * tiling.tiles_per_block;
  const int room = budget - kBarrierBytes - resident_bytes(shape, tiling);
  tiling.stages = std::min({room / stage_bytes(shape, tiling), useful, kMaxStages});
  tiling.staggered = tiling.tiles_per_block > 1 && tiling.stages > shape.panels;
  tiling.refills = tiling.stages < useful || tiling.tile.pairs;
  if (tiling.stages < std::min(useful, 3) || shared_bytes(shape, tiling) > budget) {
    return std::nullopt;
  }
  return tiling;
}

// Cycles until the last block ends. The constants are fitted to timings on an H100.
double estimated_cycles(const GemmShape& shape, const Tiling& tiling, const DeviceLimits& limits) {
  const int blocks = block_count(shape, tiling);
  const int queued = divide_up(blocks, limits.multiprocessors);
  const bool two_fit = tiling.tile.warpgroups == 1 && 2 * shared_bytes(shape, tiling) < limits.shared_bytes;
  const int together = std::min(queued, two_fit ? 2 : 1);
  const double width = tiling.tile.width;
  const double shared_rows = tiling.shared == Shared::kInput     ? 0.1 * tiling.rows
                             : tiling.shared == Shared::kWeights ? 0.5 * width
                                                                 : 0;
  const double multiply = 4 * tiling.tile.warpgroups * std::max(width / 2, 16 + width / 4);
  const double fetch = (stage_bytes(shape, tiling) - shared_rows * kPanelRowBytes) / 48;
  const double panel = std::max(together * std::max(multiply, fetch), 1000.0 / tiling.stages);
  const double load = together * tiling.rows * shape.resident_row_bytes / 48.0;
  const double store = 800 + 12 * width;
  return 2.0 * std::min(blocks, limits.multiprocessors) +
         divide_up(queued, together) *
             (2500 + load + tiling.tiles_per_block * (shape.panels * panel + store));
}

// The blocks of a pair must have the same work, but for their rows or their columns.
bool can_pair(const GemmShape& shape, const Tiling& tiling, const DeviceLimits& limits) {
  if (tiling.shared == Shared::kNothing) return !tiling.tile.pairs;
  const int columns = tiling.tile.width * tiling.tiles_per_block;
  const int blocks = tiling.shared == Shared::kInput ? shape.columns / columns
                                                     : divide_up(shape.rows, tiling.rows);
  return tiling.tile.pairs && limits.hopper && shape.columns % columns == 0 && blocks % 2 == 0;
}

}  // namespace

int resident_bytes(const GemmShape& shape, const Tiling& tiling) {
  return round_up(shape.resident_row_bytes * tiling.rows, 1024);
}

int shared_bytes(const GemmShape& shape, const Tiling& tiling) {
  // Tensor cores read 64 rows even where a block has fewer; the extra results are dropped.
  const int overrun = std::max(0, 64 - tiling.rows - tiling.tile.width) * kPanelRowBytes;
  return kBarrierBytes + resident_bytes(shape, tiling) +
         tiling.stages * stage_bytes(shape, tiling) + overrun;
}

int block_count(const GemmShape& shape, const Tiling& tiling) {
  return shape.splits * divide_up(shape.rows, tiling.rows) *
         divide_up(shape.columns, tiling.tile.width * tiling.tiles_per_block);
}

Tiling choose_tiling(const GemmShape& shape, std::initializer_list<TileSize> compiled,
                     const DeviceLimits& limits) {
  std::vector<Tiling> candidates;
  for (const TileSize tile : compiled) {
    const int tiles = divide_up(shape.columns, tile.width);
    const bool may_shrink = tile.warpgroups == 1 && shape.input != InputKind::kPixels;
    for (int rows = 64 * tile.warpgroups; rows >= (may_shrink ? 8 : 64 * tile.warpgroups);
         rows /= 2) {
      for (int per_block = 1; per_block <= tiles; ++per_block) {
        if (divide_up(tiles, divide_up(tiles, per_block)) != per_block) continue;  // uneven
        for (const Shared shared : {Shared::kNothing, Shared::kInput, Shared::kWeights}) {
          const Tiling bare{tile, rows, per_block, 0, false, shared};
          if (!can_pair(shape, bare, limits)) continue;
          int stages = 0;
          for (const int budget : {limits.shared_bytes, limits.shared_bytes / 2 - 1024}) {
            const auto tiling = with_stages(shape, bare, budget);
            if (tiling && std::exchange(stages, tiling->stages) != tiling->stages) {
              candidates.push_back(*tiling);
            }
          }
        }
      }
    }
  }
  if (candidates.empty()) {
    throw std::runtime_error(
        fmt::format("a layer with {} inputs is too wide for this GPU's shared memory",
                    shape.panels * kPanelColumns));
  }
  std::ranges::stable_sort(candidates, {},
                           [&](const Tiling& t) { return estimated_cycles(shape, t, limits); });
  return candidates.front();
}

int choose_run_length(int items, int64_t rows, int slots) {
  constexpr double kStart = 0.4;  // of a block, in items
  const auto time = [&](int length) {
    const int64_t waves = (rows * divide_up(items, length) + slots - 1) / slots;
    return static_cast<double>(waves) * (length + kStart);
  };
  int best = 1;
  for (int length = 2; length <= items; ++length) {
    if (time(length) < time(best)) best = length;
  }
  return best;
}

}  // namespace worldgen::gpu
