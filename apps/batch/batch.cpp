#include "apps/batch/batch.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <thread>
#include <vector>

#include "apps/batch/grid.h"
#include "apps/batch/plan.h"
#include "apps/batch/records.h"
#include "apps/batch/report.h"
#include "apps/batch/shard_lock.h"
#include "apps/jobs/batch_size.h"
#include "apps/jobs/runner.h"
#include "apps/terminal/json.h"
#include "core/cpu/runtime/host.h"

namespace worldgen::apps {
namespace {

// Ranks that the launcher did not bind to cores of their own share the machine's.
int cores_for(const Shard& shard) {
  const int cores = static_cast<int>(cpu::usable_cores());
  const bool bound = cores < static_cast<int>(std::thread::hardware_concurrency());
  return bound ? cores : std::max(1, cores / shard.local_count);
}

void stop_if_interrupted() {
  if (pending_signal() != 0) throw Interrupted(pending_signal(), "interrupted");
}

class Batch {
 public:
  Batch(const BatchOptions& options, const Shard& shard, const BatchPlan& plan)
      : options_(options), shard_(shard), plan_(plan) {}

  void run() {
    find_work();
    Report report(plan_.report);
    for (const Task& task : tasks_) {
      if (task.done_before) report.add(task.index, plan_.jobs[task.index], "skipped");
    }
    const Stopwatch clock;
    const std::exception_ptr device_error = render(report);
    const double seconds = clock.seconds();
    for (const Task& task : tasks_) {
      if (!task.done_before && !task.started) {
        report.add(task.index, plan_.jobs[task.index], "not_started");
      }
    }
    summarise(report, seconds);
    if (device_error) std::rethrow_exception(device_error);
    conclude(report, write_grid());
  }

 private:
  struct Task {
    size_t index = 0;      // in the jobs file
    std::string settings;  // digest
    bool done_before = false;
    bool started = false;
    bool rendered = false;  // to its last frame, by this run
  };

  // What there is to render with one model.
  struct Queue {
    std::vector<Job> jobs;
    std::vector<Task*> tasks;  // for each of them
  };

  int threads_for(size_t model) const {
    return plan_.models[model].device.threads.value_or(cores_for(shard_));
  }

  // One model is on the device at a time.
  Runtime& runtime_for(size_t model) {
    const PlannedModel& planned = plan_.models[model];
    if (runtime_ && &runtime_->model() == planned.model.get()) return *runtime_;
    DeviceOptions device = planned.device;
    device.threads = threads_for(model);
    runtime_.emplace(*planned.model, device, shard_.local_rank).expect_no_pauses();
    const std::string choice = runtime_->describe_choice();
    if (choices_told_.insert(choice).second) note(options_.console, choice);
    return *runtime_;
  }

  // Only the device knows the number format. The first model comes last, so that it stays there.
  void digest_tasks() {
    for (size_t model = plan_.models.size(); model-- > 0;) {
      std::optional<JobDigests> digests;
      for (Task& task : tasks_) {
        if (plan_.jobs[task.index].model != model) continue;
        stop_if_interrupted();
        if (!digests)
          digests.emplace(*plan_.models[model].model, runtime_for(model).device().formats());
        task.settings = digests->of(plan_.jobs[task.index].job);
      }
    }
    if (!runtime_) runtime_for(0);  // for the summary of a shard without jobs
    check_models();                 // since the digests rest on their fingerprints
  }

  void check_models() const {
    for (const PlannedModel& planned : plan_.models) planned.model->check_unchanged();
  }

  void find_work() {
    for (size_t index = 0; index < plan_.jobs.size(); ++index) {
      if (shard_.has(index)) tasks_.push_back({index, ""});
    }
    digest_tasks();
    for (Task& task : tasks_) {
      stop_if_interrupted();
      const Job& job = plan_.jobs[task.index].job;
      task.done_before = !options_.force && is_recorded(job, task.settings);
      if (task.done_before) {
        clear_leftovers(job, plan_.claims);
      } else {
        prepare_outputs(job);
      }
    }
    if (plan_.grid) start_grid(*plan_.grid);
  }

  void start_grid(const GridPlan& grid) {
    std::string text = settings_of(grid);
    for (const Task& task : tasks_) text += task.settings;
    grid_settings_ = digest_of(text);
    if (!options_.force && is_recorded(grid.job, grid_settings_)) return;
    prepare_outputs(grid.job);
    grid_.emplace(grid);
  }

  Queue queue_for(size_t model) {
    Queue queue;
    for (Task& task : tasks_) {
      if (plan_.jobs[task.index].model != model || (task.done_before && !grid_)) continue;
      Job& job = queue.jobs.emplace_back(plan_.jobs[task.index].job);
      queue.tasks.push_back(&task);
      if (grid_) {
        job.tap = std::bind_front(&Grid::append, &*grid_, task.index,
                                  plan_.models[model].model->frame_shape());
      }
      if (task.done_before) {  // it runs again only to give the grid its pixels
        job.outputs.clear();
        job.save_state = job.save_actions = job.dump_attention = std::nullopt;
      }
    }
    return queue;
  }

  size_t choose_slots(size_t model, std::span<const Job> jobs, int output_threads) {
    size_t files = 1;
    bool guided = false;
    for (const Job& job : jobs) {
      files = std::max(files, job.output_names().size() + (job.noise ? 1 : 0));
      guided = guided || job.world.sampling.guided();
    }
    const Runtime& runtime = runtime_for(model);
    const size_t wanted = options_.batch ? static_cast<size_t>(*options_.batch)
                                         : useful_batch(runtime, threads_for(model));
    // As many jobs again may still be closing their files.
    const size_t reserved =
        64 + 4 * static_cast<size_t>(output_threads) + 4 * (plan_.models.size() - 1);
    const size_t by_files = (std::max(raise_open_file_limit(), reserved) - reserved) / (2 * files);
    return std::max<size_t>(
        1, std::min({wanted, by_files, runtime.worlds_that_fit(guided), jobs.size()}));
  }

  std::exception_ptr render(Report& report) {
    try {
      for (size_t model = 0; model < plan_.models.size() && pending_signal() == 0; ++model) {
        const Queue queue = queue_for(model);
        if (!queue.jobs.empty()) render(model, queue, report);
      }
    } catch (const std::exception&) {
      return std::current_exception();
    }
    return nullptr;
  }

  void render(size_t model, const Queue& queue, Report& report) {
    int64_t frames = 0;
    for (const Job& job : queue.jobs) frames += job.frames;
    const int output_threads = std::max(2, cores_for(shard_) - 1);
    const size_t slots = choose_slots(model, queue.jobs, output_threads);
    most_slots_ = std::max(most_slots_, slots);
    const size_t models = plan_.models.size();
    note(options_.console,
         fmt::format(
             "{}{}rendering {} of {}, {} at a time",
             shard_.count > 1 ? fmt::format("shard {}/{}: ", shard_.index, shard_.count) : "",
             models > 1 ? fmt::format("model {} of {}: ", model + 1, models) : "",
             queue.jobs.size(), counted(std::ssize(plan_.jobs), "job"), slots));
    Progress progress(options_.console, frames);
    run_jobs(
        runtime_for(model), queue.jobs,
        {.slots = slots,
         .output_threads = output_threads,
         .on_step = [&progress](int64_t done) { progress.update(done); },
         .on_prompt = [&progress](int64_t read) { progress.update_prompt(read); },
         .on_result = [&](size_t i, const JobResult& r) { settle(*queue.tasks[i], r, report); }});
  }

  // On an output thread.
  void settle(Task& task, JobResult result, Report& report) const {
    const Job& job = plan_.jobs[task.index].job;
    task.started = true;
    task.rendered = result.status == JobResult::Status::kDone;
    if (task.done_before) {
      if (result.error) print_error(message_of(result.error));
      return;
    }
    try {
      if (task.rendered) {
        clear_leftovers(job, plan_.claims);
        write_record(job, task.settings);
      }
    } catch (const std::exception&) {
      result.status = JobResult::Status::kFailed;
      result.error = std::current_exception();
    }
    report.add(task.index, plan_.jobs[task.index], result);
  }

  // Returns whether the grid, if there is one, is whole. If not, it is a partial file, in which a
  // failed job's tile stops where the job did.
  bool write_grid() {
    if (!grid_ || !plan_.grid) return true;
    const bool is_whole = std::ranges::all_of(tasks_, &Task::rendered);
    check_models();
    if (!grid_->write(is_whole ? io::Ending::kComplete : io::Ending::kPartial)) return false;
    grid_.reset();
    if (!is_whole) {
      warn(fmt::format("the grid lacks some frames, so it is in {}",
                       io::partial_path(plan_.grid->job.outputs.front().path).string()));
      return false;
    }
    clear_leftovers(plan_.grid->job, plan_.claims);
    write_record(plan_.grid->job, grid_settings_);
    return true;
  }

  void summarise(Report& report, double seconds) const {
    const double rate = report.frames() == 0 ? 0 : static_cast<double>(report.frames()) / seconds;
    note(options_.console,
         fmt::format("{} done, {} already done, {} failed; {} in {:.1f} s, {}; see {}",
                     report.count("done"), report.count("skipped"), report.count("failed"),
                     counted(report.frames(), "frame"), seconds, speed_text(rate),
                     report.path().string()));
    if (!options_.console.json || !runtime_) return;
    print_result(summary_line(*runtime_, {{"shard", shard_.index},
                                          {"shards", shard_.count},
                                          {"jobs", tasks_.size()},
                                          {"done", report.count("done")},
                                          {"skipped", report.count("skipped")},
                                          {"failed", report.count("failed")},
                                          {"interrupted", report.count("interrupted")},
                                          {"not_started", report.count("not_started")},
                                          {"batch", most_slots_},
                                          {"frames", report.frames()},
                                          {"seconds", seconds},
                                          {"frames_per_second", rate},
                                          {"peak_memory_bytes", peak_resident_bytes()},
                                          {"report", report.path().string()}}));
  }

  void conclude(Report& report, bool grid_is_whole) const {
    const int64_t unfinished = report.count("interrupted") + report.count("not_started");
    if (pending_signal() != 0 && (unfinished > 0 || !grid_is_whole)) {
      throw Interrupted(pending_signal(),
                        fmt::format("interrupted with {} unfinished; run again to continue",
                                    counted(unfinished, "job")));
    }
    if (report.count("failed") > 0) {
      throw std::runtime_error(fmt::format("{} of {} failed; see {}", report.count("failed"),
                                           counted(std::ssize(tasks_), "job"),
                                           report.path().string()));
    }
    if (!grid_is_whole) throw std::runtime_error("the grid lacks some frames; run again");
    report.check_written();
  }

  const BatchOptions& options_;
  const Shard& shard_;
  const BatchPlan& plan_;
  std::optional<Runtime> runtime_;
  std::set<std::string> choices_told_;  // of a device
  std::vector<Task> tasks_;             // this shard's jobs
  std::optional<Grid> grid_;            // unless there is none, or it is up to date
  std::string grid_settings_;
  size_t most_slots_ = 0;
};

}  // namespace

void run_batch(const BatchOptions& flags) {
  const Shard shard = flags.shard ? parse_shard(*flags.shard) : Shard{};
  const JobsFile file(flags.jobs_file);
  const BatchOptions options = file.settings(flags);
  raise_open_file_limit();  // each file of weights is held open
  const BatchPlan plan = plan_batch(file, options, shard);
  const ShardLock lock(options.jobs_file, shard);
  defer_stop_signals();
  Batch(options, shard, plan).run();
}

}  // namespace worldgen::apps
