#include "gpu/kernels/gemm/tiling.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

namespace worldgen::gpu {
namespace {

int streamed_rows(const GemmShape& shape, const Tiling& tiling) {
  return shape.input == InputKind::kStreamed ? tiling.rows : 0;
}

int stage_bytes(const GemmShape& shape, const Tiling& tiling) {
  return gpu::stage_bytes(tiling.tile.width, streamed_rows(shape, tiling), shape.is_int4,
                          tiling.tile.expands);
}

// Gives the tiling as many stages as it can use within `budget` bytes, if that is enough.
std::optional<Tiling> with_stages(const GemmShape& shape, Tiling tiling, int budget, bool hopper) {
  constexpr int kMostWarpStages = 8;  // that warp_gemm.cuh can have on their way
  const int useful = shape.panels * tiling.tiles_per_block;
  const int room = budget - kBarrierBytes - resident_bytes(shape, tiling);
  tiling.stages = std::min(
      {room / stage_bytes(shape, tiling), useful, shape.is_int4 ? kMaxInt4Stages : kMaxStages});
  if (!hopper && tiling.stages < useful) tiling.stages = std::min(tiling.stages, kMostWarpStages);
  const int fewest = !hopper && tiling.tile.width == kMaxTileWidth ? 2 : 3;
  tiling.staggered = tiling.tiles_per_block > 1 && tiling.stages > shape.panels;
  tiling.refills = tiling.stages < useful || tiling.tile.pairs;
  if (tiling.stages < std::min(useful, fewest) || shared_bytes(shape, tiling) > budget) {
    return std::nullopt;
  }
  return tiling;
}

// These two rank tilings. Their constants are fitted to timings on an H100, at batches of 1 to 256;
// they say which tiling is faster, and not by how much.
double warpgroup_cost(const GemmShape& shape, const Tiling& tiling, const DeviceLimits& limits) {
  constexpr double kKeptBytes = 20e6;  // an input larger than this leaves L2 between two tiles
  const int blocks = block_count(shape, tiling);
  const int queued = divide_up(blocks, limits.multiprocessors);
  const bool two_fit = !shape.is_int4 && tiling.tile.warpgroups == 1 &&
                       2 * shared_bytes(shape, tiling) < limits.shared_bytes;
  const int together = std::min(queued, two_fit ? 2 : 1);
  const double width = tiling.tile.width;
  const double input_bytes =
      streamed_rows(shape, tiling) * kPanelRowBytes * (tiling.shared == Shared::kInput ? 0.95 : 1);
  const double weight_bytes = panel_bytes(tiling.tile.width, shape.is_int4) *
                              (tiling.shared == Shared::kWeights ? 0.69 : 1);
  const bool rereads = shape.input == InputKind::kStreamed && tiling.tiles_per_block > 1 &&
                       1.0 * shape.rows * shape.panels * kPanelRowBytes > kKeptBytes;

  const double length = tiling.tile.is_transposed() ? tiling.rows : width;  // of one product
  const double multiply = 4 * tiling.tile.warpgroups * std::max(length / 2, 16 + length / 4);
  const double fetch = (input_bytes + weight_bytes) / (rereads ? 40 : 79);
  const double expand = !shape.is_int4 ? 0 : (tiling.tile.expands ? 3.5 : 2.5) * width;
  const double latency = tiling.refills ? 480.0 / tiling.stages : 0;
  const double panel =
      std::max(together * std::max({multiply, fetch, expand}), latency) + 0.18 * fetch;
  const double start = 1100 + (tiling.tile.pairs ? 72 : 0) +
                       together * tiling.rows * shape.resident_row_bytes / 180.0;
  const double store = 2900 + 47 * length;
  return 13.0 * std::min(blocks, 2 * limits.multiprocessors) +
         divide_up(queued, together) *
             (start + tiling.tiles_per_block * (shape.panels * panel + store));
}

double warp_cost(const GemmShape& shape, const Tiling& tiling, const DeviceLimits& limits) {
  const int blocks = block_count(shape, tiling);
  const int queued = divide_up(blocks, limits.multiprocessors);
  const bool is_small = tiling.tile.warpgroups == 1;
  const int together =
      std::min(queued, is_small && 2 * shared_bytes(shape, tiling) < limits.shared_bytes ? 2 : 1);
  const double width = tiling.tile.width;
  const double multiply = is_small ? 100 + 4 * width : 220 + 5.8 * width;
  const double fetch = (streamed_rows(shape, tiling) * kPanelRowBytes +
                        panel_bytes(tiling.tile.width, shape.is_int4)) /
                       45.0;
  const double latency = tiling.refills && width < kMaxTileWidth ? 1200.0 / (tiling.stages - 1) : 0;
  const double panel = std::max((0.2 + 0.8 * together) * std::max(multiply, fetch), latency);
  const double start = 2000 + together * tiling.rows * shape.resident_row_bytes / 45.0;
  return divide_up(queued, together) *
         (start +
          tiling.tiles_per_block * (shape.panels * (panel + 0.1 * fetch) + 800 + 20 * width));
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
  if (tiling.tile.is_transposed()) return tiling.tile.width * kTransposedPitch * sizeof(float);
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
    if (tile.is_int4 != shape.is_int4) continue;
    const int tiles = divide_up(shape.columns, tile.width);
    const bool may_shrink = tile.warpgroups == 1 && shape.input != InputKind::kPixels;
    const int most_rows = tile.is_transposed() ? tile.rows : 64 * tile.warpgroups;
    for (int rows = most_rows; rows >= (may_shrink ? 8 : most_rows); rows /= 2) {
      for (int per_block = 1; per_block <= tiles; ++per_block) {
        if (divide_up(tiles, divide_up(tiles, per_block)) != per_block) continue;  // uneven
        for (const Shared shared : {Shared::kNothing, Shared::kInput, Shared::kWeights}) {
          const Tiling bare{tile, rows, per_block, 0, false, shared};
          if (!can_pair(shape, bare, limits)) continue;
          int stages = 0;
          for (const int budget : {limits.shared_bytes, limits.shared_bytes / 2 - 1024}) {
            const auto tiling = with_stages(shape, bare, budget, limits.hopper);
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
  const auto cost = limits.hopper ? warpgroup_cost : warp_cost;
  std::ranges::stable_sort(candidates, {}, [&](const Tiling& t) { return cost(shape, t, limits); });
  return candidates.front();
}

}  // namespace worldgen::gpu
