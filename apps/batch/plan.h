#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "apps/batch/grid_layout.h"
#include "apps/batch/jobs_file.h"
#include "apps/batch/shard.h"
#include "apps/jobs/job.h"
#include "apps/runtime/path_claims.h"

namespace worldgen::apps {

struct PlannedModel {
  std::unique_ptr<HostModel> model;
  DeviceOptions device;
};

struct PlannedJob {
  Job job;
  size_t model = 0;
  MatrixPoint point;
};

// A whole jobs file, checked. Every shard checks all jobs, so all agree on whether it is sound.
struct BatchPlan {
  std::vector<PlannedModel> models;
  std::vector<PlannedJob> jobs;
  std::optional<GridPlan> grid;
  std::filesystem::path report;
  PathClaims claims;
};

// Throws InputError. It writes nothing.
BatchPlan plan_batch(const JobsFile& file, const BatchOptions& options, const Shard& shard);

// Makes the job's folders. Throws InputError unless its files can be made too.
void prepare_outputs(const Job& job);
// Removes the partial and hidden files that stopped runs left of a job that is now complete.
void clear_leftovers(const Job& job, const PathClaims& claims);

}  // namespace worldgen::apps
