#include "apps/batch/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <deque>

#include "apps/terminal/console.h"
#include "core/base/error.h"
#include "io/base/text.h"

namespace worldgen::apps {
namespace {

namespace fs = std::filesystem;

template <typename Action>
void naming_place(const std::string& place, const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", place, error.what()));
  }
}

// One line of the file may stand for many jobs.
std::string place_of(const ListedJob& job) {
  constexpr size_t kLongestValue = 40, kMostValues = 4;
  std::vector<std::string> values;
  for (const auto& [axis, value] : job.point.coordinates) {
    if (axis->is_in_matrix && values.size() < kMostValues)
      values.push_back(io::printable(
          fmt::format("{:.{}} {:.{}}", axis->key, kLongestValue, value->name, kLongestValue)));
  }
  return values.empty() ? job.place : fmt::format("{} ({})", job.place, fmt::join(values, ", "));
}

Job plan_job(JobPlanner& planner, const JobOptions& options) {
  if (options.outputs.empty() && !options.save_state) {
    throw InputError("the job writes nothing; give it an output, such as  output: out/a.mp4");
  }
  if (std::ranges::count(options.outputs, "-") > 0) {
    throw InputError("a job cannot write to standard output; give a file name in place of -");
  }
  return planner.plan(options);
}

fs::path report_path(const BatchOptions& options, const Shard& shard) {
  fs::path path =
      options.report.value_or(fs::path(options.jobs_file).replace_extension(".report.jsonl"));
  if (path == "-") throw InputError("--report: give a file name; --json prints a summary");
  if (shard.count == 1) return path;
  return path.replace_extension(
      fmt::format(".{}-of-{}{}", shard.index, shard.count, path.extension().string()));
}

}  // namespace

BatchPlan plan_batch(const JobsFile& file, const BatchOptions& options, const Shard& shard) {
  if (options.grid && shard.count > 1) {
    throw InputError("--grid needs all jobs in one process; run it without --shard");
  }
  BatchPlan plan;
  plan.claims.read(options.jobs_file, "the jobs file");
  std::map<const ModelSetup*, size_t> indices;
  std::deque<JobPlanner> planners;  // for each model
  std::vector<TileOptions> tiles;
  file.for_each_job(options, [&](const ListedJob& listed) {
    const auto [known, is_new] = indices.emplace(listed.setup.get(), indices.size());
    if (is_new) {
      plan.models.push_back(
          {std::make_unique<HostModel>(listed.setup->model, warn), listed.setup->device});
      planners.emplace_back(*plan.models.back().model, options.jobs_file.parent_path());
    }
    PlannedJob& planned = plan.jobs.emplace_back(PlannedJob{{}, known->second, listed.point});
    naming_place(place_of(listed),
                 [&] { planned.job = plan_job(planners[planned.model], listed.options); });
    planned.job.place = listed.place;
    claim_files(planned.job, plan.claims);
    if (options.grid) tiles.push_back(listed.tile);
  });
  for (const PlannedModel& each : plan.models) plan.claims.read(*each.model);  // with their pilots
  if (options.grid) {
    std::vector<GridEntry> entries;
    entries.reserve(plan.jobs.size());
    for (const PlannedJob& planned : plan.jobs)
      entries.push_back({planned.job, *plan.models[planned.model].model, tiles[entries.size()]});
    plan.grid = plan_grid(*options.grid, file.grid(), entries, options.job.scale);
    for (const TrueFootage& truth : plan.grid->truths)
      plan.claims.read(truth.path, "the grid's true footage");
    plan.claims.write(plan.grid->job.outputs.front(), "--grid", "the grid");
  }
  plan.report = report_path(options, shard);
  plan.claims.write_in_place(plan.report, "--report", "the report");
  plan.claims.check();
  return plan;
}

void prepare_outputs(const Job& job) {
  for (const std::string& name : job.output_names()) {
    const fs::path folder = fs::path(name).parent_path();
    std::error_code error;  // check_writable() words all but these
    if (!folder.empty()) fs::create_directories(folder, error);
    if (error.value() == ENOSPC || error.value() == EDQUOT) {
      errno = error.value();
      io::throw_file_error(folder, "create");
    }
  }
  naming_place(job.place, [&job] { check_writable(job); });
}

void clear_leftovers(const Job& job, const PathClaims& claims) {
  bool has_hidden = false;
  for (const fs::path& file : job.files()) {
    const fs::path partial = io::partial_path(file);
    std::error_code error;
    if (fs::exists(partial, error) && !claims.is_claimed(partial)) fs::remove(partial, error);
    has_hidden = has_hidden || fs::exists(io::staging_path(file), error);
  }
  try {
    if (has_hidden) check_writable(job);
  } catch (const std::runtime_error& error) {
    warn(error.what());
  }
}

}  // namespace worldgen::apps
