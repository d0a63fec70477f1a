#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "apps/batch/layers.h"

// What a jobs file says of its grid. Everything here throws InputError.
namespace worldgen::apps {

// Where one job goes, as labels.
struct TileOptions {
  std::string row, column;  // empty unless the grid has keys for them
  std::string caption;      // the rest of what sets it apart; it may be empty
  std::optional<std::filesystem::path> truth;
};

struct GridOptions {
  GridOptions() = default;
  explicit GridOptions(const io::Node& grid);  // a path, or a map

  // Adds to `found` the keys of rows and columns that the job has.
  TileOptions tile_for(Layers& job, const MatrixPoint& point, std::set<std::string>& found) const;
  void check_all_found(const std::set<std::string>& found) const;

  const io::Node *node = nullptr, *output = nullptr, *truth = nullptr;
  std::vector<std::string> rows, columns;
  bool labels = false;
  std::optional<int64_t> truth_from;
};

}  // namespace worldgen::apps
