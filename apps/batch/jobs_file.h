#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "apps/batch/batch.h"
#include "apps/batch/grid_options.h"
#include "apps/batch/matrix.h"
#include "io/base/document.h"

namespace worldgen::apps {

// What a job runs on. Jobs that agree on it share one.
struct ModelSetup {
  ModelOptions model;
  DeviceOptions device;
};

struct ListedJob {
  std::string place;
  JobOptions options;
  std::shared_ptr<const ModelSetup> setup;
  MatrixPoint point;
  TileOptions tile;  // if there is a grid
};

// Everything here throws InputError, naming the line.
class JobsFile {
 public:
  // Prints a warning for each unknown key.
  explicit JobsFile(const std::filesystem::path& path);

  // Adds what the file says of the whole run: the batch's size and the grid's path.
  BatchOptions settings(BatchOptions options) const;
  const GridOptions& grid() const { return grid_; }

  // In order, one for each point of a job's matrix and each seed. A flag beats the job's own key,
  // which beats `defaults`.
  void for_each_job(const BatchOptions& options,
                    const std::function<void(const ListedJob&)>& visit) const;

 private:
  std::filesystem::path folder_;
  io::Node root_;
  GridOptions grid_;
};

}  // namespace worldgen::apps
