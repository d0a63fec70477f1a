#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "apps/batch/grid_options.h"
#include "apps/jobs/job.h"
#include "io/output/canvas.h"

namespace worldgen::apps {

// Real frames that stand beside the jobs. They are read as a prompt of this model would be.
struct TrueFootage {
  std::filesystem::path path;
  const HostModel* model = nullptr;
  io::PromptOptions options;
  int64_t skipped = 0;  // frames, from the first that those options give
};

// Where everything goes in a grid's picture.
struct GridPlan {
  struct Tile {
    int left = 0, top = 0;
    size_t source = 0;  // a job, or past the jobs, one of `truths`
  };
  struct Label {
    std::string text;
    io::Box box;
    io::Align align = io::Align::kCentre;
  };

  Job job;  // the video, as a job with nothing but that output
  FrameShape tile;
  int zoom = 1;  // labels are drawn at the video's size, so the tiles are enlarged before that
  int text_size = 1;
  std::vector<int64_t> frames = {};  // of each source, at most
  std::vector<Tile> tiles = {};
  std::vector<Label> labels = {};
  std::vector<TrueFootage> truths = {};
  bool is_plain = true;  // just the jobs, in their order
};

struct GridEntry {
  const Job& job;
  const HostModel& model;
  const TileOptions& tile;
};

// Throws InputError.
GridPlan plan_grid(const std::filesystem::path& path, const GridOptions& options,
                   std::span<const GridEntry> entries, std::optional<int> scale);

}  // namespace worldgen::apps
