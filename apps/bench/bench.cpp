#include "apps/bench/bench.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <numeric>

#include "apps/runtime/build_info.h"
#include "apps/runtime/option_table.h"
#include "apps/runtime/runtime.h"
#include "apps/terminal/json.h"
#include "core/base/error.h"
#include "core/cpu/runtime/host.h"
#include "core/models/common/stored_layers.h"
#include "core/quantize/rounding.h"

namespace worldgen::apps {
namespace {

constexpr size_t kFewestSamples = 3;
constexpr double kWarmUpShare = 0.1;

// The worlds that are timed. They are stepped as a player would: the next action follows the last
// frame's arrival.
struct Workload {
  Runtime& runtime;
  std::deque<Rollout> worlds = {};

  // New worlds are copies of the first, each with a KV cache and a seed of its own.
  void resize(size_t count) {
    while (worlds.size() > count) worlds.pop_back();
    for (size_t seed = worlds.size(); seed < count; ++seed) {
      worlds.emplace_back(worlds.front().fork()).set_seed(seed);
    }
  }

  std::vector<RolloutStep> next_steps() {
    const auto actions = static_cast<uint64_t>(runtime.model().model()->action_count());
    std::vector<RolloutStep> steps;
    for (Rollout& world : worlds) {
      const auto action =
          static_cast<int32_t>((world.seed() + world.steps_generated() / 8) % actions);
      steps.push_back({.rollout = &world, .action = {action}});
    }
    return steps;
  }
};

struct Measurement {
  int batch = 0, frames_per_step = 1;
  size_t samples = 0;
  double median = 0, p99 = 0, mean = 0;  // seconds a step
  StepCost cost;
  MemoryUse memory;
  int64_t available_drop = 0;  // since the back end was made
  size_t host_peak = 0;
  std::vector<OperationTime> operations;

  double frames_per_second() const { return batch * frames_per_step / median; }
};

// From the actions to display bytes in host memory, as a render has them.
std::vector<double> step_times(Workload& workload, double seconds, size_t fewest) {
  std::vector<double> times;
  for (const Stopwatch clock; times.size() < fewest || clock.seconds() < seconds;) {
    const Stopwatch step;
    workload.runtime.step_checked(workload.next_steps());
    times.push_back(step.seconds());
  }
  std::ranges::sort(times);
  return times;
}

Measurement measure(const Runtime& runtime, Workload& workload, const Sampling& sampling, int batch,
                    double seconds) {
  workload.resize(static_cast<size_t>(batch));
  step_times(workload, seconds * kWarmUpShare, 1);
  const std::vector<double> times = step_times(workload, seconds, kFewestSamples);

  Measurement result;
  const size_t count = times.size();
  result.batch = batch;
  result.frames_per_step = runtime.model().frames_per_step();
  result.samples = count;
  result.median = (times[(count - 1) / 2] + times[count / 2]) / 2;
  result.p99 = times[(count * 99 + 99) / 100 - 1];  // nearest rank
  result.mean = std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(count);
  result.cost = runtime.step_cost(sampling, batch);
  result.memory = runtime.memory();
  result.host_peak = peak_resident_bytes();
  return result;
}

Json to_json(const Measurement& m) {
  Json json = {{"batch", m.batch},
               {"samples", m.samples},
               {"median_ms", m.median * 1e3},
               {"p99_ms", m.p99 * 1e3},
               {"mean_ms", m.mean * 1e3},
               {"frames_per_second", m.frames_per_second()},
               {"flops_per_second", m.cost.flops / m.median},
               {"bytes_per_second", m.cost.bytes / m.median}};
  json["memory"] = {{"weights_bytes", m.memory.weights},
                    {"caches_bytes", m.memory.caches},
                    {"scratch_bytes", m.memory.scratch},
                    {"available_drop_bytes", m.available_drop},
                    {"host_peak_bytes", m.host_peak}};
  for (const OperationTime& time : m.operations) {
    json["operations"].push_back(
        {{"name", time.name}, {"calls", time.calls}, {"ms", time.seconds * 1e3}});
  }
  return json;
}

void print_heading() {
  print_result(
      "\n"
      "                   ms a step                         memory, MB\n"
      "worlds  frames/s   median      p99  GFLOP/s    GB/s  weights KV cache  scratch  free drop"
      "  host peak");
}

void print_row(const Measurement& m) {
  const auto mb = [](auto bytes) { return static_cast<double>(bytes) / 1e6; };
  print_result(fmt::format(
      "{:6}{:10.1f}{:9.3f}{:9.3f}{:9.0f}{:8.1f}{:9.1f}{:9.1f}{:9.1f}{:11.1f}{:11.1f}", m.batch,
      m.frames_per_second(), m.median * 1e3, m.p99 * 1e3, m.cost.flops / m.median / 1e9,
      m.cost.bytes / m.median / 1e9, mb(m.memory.weights), mb(m.memory.caches),
      mb(m.memory.scratch), mb(m.available_drop), mb(m.host_peak)));
}

void print_operations(const Measurement& m) {
  double total = 0;
  for (const OperationTime& time : m.operations) total += time.seconds;
  print_result(fmt::format("\n{:<28}{:>7}{:>11}{:>8}", "one step of " + counted(m.batch, "world"),
                           "calls", "ms", "share"));
  for (const OperationTime& time : m.operations) {
    print_result(fmt::format("{:<28}{:7}{:11.3f}{:7.1f}%", time.name, time.calls,
                             time.seconds * 1e3, 100 * time.seconds / total));
  }
}

void check_memory(const Runtime& runtime, const Sampling& sampling, const BenchOptions& options) {
  const size_t room = std::max<size_t>(runtime.worlds_that_fit(sampling.guided()), 1);
  const int largest = std::ranges::max(options.batches);
  if (static_cast<size_t>(largest) > room) {
    throw InputError(fmt::format("--batch {}: the free memory of {} holds {} of these worlds",
                                 largest, runtime.device().id, room));
  }
}

}  // namespace

void run_bench(const BenchOptions& options) {
  HostModel model(options.model, warn);
  const WorldSettings world = resolve_world(options.world, model);
  const Sampling& sampling = world.sampling;
  const int threads = options.device.threads.value_or(static_cast<int>(cpu::usable_cores()));
  if (options.quantize.int4) {  // plain rounding gives the shapes, and so the speed, of convert's
    cpu::ThreadPool pool(threads);
    model.set_weights(quantize::round_weights(model.weights(), model.model()->network(),
                                              options.quantize.group, pool));
  }
  Runtime runtime(model, options.device);
  runtime.expect_no_pauses();
  note(options.console, runtime.describe_choice());
  check_memory(runtime, sampling, options);
  const auto available = static_cast<int64_t>(runtime.memory().available);

  Workload workload{runtime};
  Rollout& first = workload.worlds.emplace_back(runtime, world);
  first.make_up_picture();
  runtime.step_checked(workload.next_steps());
  const double startup = seconds_since_launch();
  first.fill_window();

  const DeviceInfo device = runtime.device();
  const std::string weights = model.weights_path().value_or("random").string();
  const Int4Summary int4 = summarize_int4(model.weights());
  const std::string form =
      int4.layers == 0 ? "" : fmt::format(", int4 in groups of {}", int4.groups.back());
  if (!options.console.json) {
    print_result(fmt::format(
        "worldgen  {} ({})\ndevice    {}: {}, {}\nhost      {}, {}\nmodel     {}\nweights   {}\n"
        "sampling  {}, guidance {}, commit {}, {} in the KV cache\nstart-up  {:.2f} s to the first "
        "frame",
        kVersion, kCommit, device.id, device.name, device.formats(), cpu::processor_name(),
        counted(threads, "thread"), io::describe_model(model.config()), weights + form,
        counted(sampling.steps, "step"), sampling.guidance, commit_name(sampling.commit),
        counted(first.samples_held(), "frame"), startup));
    print_heading();
  }

  std::vector<Measurement> results;
  for (const int batch : options.batches) {
    Measurement& m =
        results.emplace_back(measure(runtime, workload, sampling, batch, options.seconds));
    m.available_drop = available - static_cast<int64_t>(m.memory.available);
    if (options.profile) m.operations = runtime.profile(workload.next_steps());
    if (!options.console.json) print_row(m);
  }

  if (!options.console.json) {
    if (options.profile) std::ranges::for_each(results, print_operations);
    return;
  }
  std::vector<Json> rows(results.size());
  std::ranges::transform(results, rows.begin(), to_json);
  print_result(summary_line(runtime, {{"host_processor", cpu::processor_name()},
                                      {"threads", threads},
                                      {"model", io::describe_model(model.config())},
                                      {"weights", weights},
                                      {"four_bit_layers", int4.layers},
                                      {"steps", sampling.steps},
                                      {"cfg", sampling.guidance},
                                      {"commit", commit_name(sampling.commit)},
                                      {"cached_frames", first.samples_held()},
                                      {"first_frame_seconds", startup},
                                      {"results", rows}}));
}

}  // namespace worldgen::apps
