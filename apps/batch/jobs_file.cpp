#include "apps/batch/jobs_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "apps/batch/layers.h"
#include "apps/terminal/console.h"
#include "core/base/error.h"
#include "io/base/limits.h"

namespace worldgen::apps {
namespace {

namespace fs = std::filesystem;
using Keys = std::vector<std::string_view>;

constexpr size_t kMaxModels = 256;
// Of the values that come from a matrix or hold a placeholder, over all jobs.
constexpr size_t kMaxFilledValues = 1'000'000;
constexpr size_t kMaxFilledText = 64 * io::kMiB;

template <typename Options>
void add_names(Keys& keys, OptionTable<Options> table) {
  for (const Option<Options>& option : table) keys.push_back(option.name);
}

Keys setup_keys() {
  Keys keys;
  add_names(keys, model_options());
  add_names(keys, device_options());
  return keys;
}

Keys job_keys() {
  Keys keys = {"seeds", "matrix"};
  add_names(keys, content_options());
  add_names(keys, prompt_options());
  add_names(keys, seed_options());
  add_names(keys, pilot_options());
  add_names(keys, video_options());
  add_names(keys, sampling_options());
  return keys;
}

Keys joined(Keys first, const Keys& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

void warn_of_unknown(const io::Node& map, const Keys& known) {
  std::ranges::for_each(map.unknown_keys(known), warn);
}

// Ignoring a known key that is in the wrong place would render something else than was meant.
void refuse_misplaced(const io::Node& map, const Keys& keys, std::string_view advice) {
  for (const std::string_view key : keys) {
    if (const io::Node* node = map.find(key)) node->fail(advice);
  }
}

// A job's own actions replace a default pilot, and its own pilot replaces default actions. A
// default temperature is for the jobs that have a pilot, and default switches for those with
// several texts.
void drop_rival_defaults(const io::Node& entry, const MatrixPoint& point, JobOptions& job) {
  const auto is_own = [&](std::string_view key) {
    const MatrixPoint::Coordinate* swept = point.find(key);
    return swept != nullptr ? !swept->value->json.is_null() : entry.find(key) != nullptr;
  };
  if (is_own("actions") && !is_own("pilot")) job.world.pilot.reset();
  if (is_own("pilot") && !is_own("actions")) job.actions.reset();
  if (job.texts.size() < 2 && is_own("text") && !is_own("switch-at")) job.switch_at.clear();
  if (!job.world.pilot && !is_own("temperature")) job.world.temperature.reset();
}

struct Size {
  size_t values = 0, bytes = 0, placeholders = 0;

  Size& operator+=(const Size& more) {
    return *this = {values + more.values, bytes + more.bytes, placeholders + more.placeholders};
  }
};

Size size_of(const io::Node& value) {
  if (value.is_scalar()) {
    return {1, value.text().size(), static_cast<size_t>(std::ranges::count(value.text(), '{'))};
  }
  Size size;
  for (const io::Node& item : value.is_list() ? value.items() : value.entries())
    size += size_of(item);
  return size;
}

// What each job needs a copy of. Jobs share a value without a placeholder.
Size filled_size(const io::Node* value) {
  const Size size = value == nullptr ? Size{} : size_of(*value);
  return size.placeholders > 0 ? size : Size{};
}

void check_limits(const io::Node& root, const GridOptions& grid, const Keys& keys) {
  const io::Node* defaults = root.find("defaults");
  std::vector<std::pair<std::string_view, Size>> inherited;
  for (const std::string_view key : keys) {
    const io::Node* value = root.find(key);
    if (value == nullptr && defaults != nullptr) value = defaults->find(key);
    inherited.emplace_back(key, filled_size(value));
  }
  const Size of_truth = filled_size(grid.truth);
  size_t count = 0;
  Size total;
  for (const io::Node& job : root.at("jobs").items()) {
    const Matrix matrix(job, defaults, keys, {});
    count += matrix.size();
    if (count > kMaxJobs) job.fail(fmt::format("a file may have {} jobs; split it", kMaxJobs));
    Size each = of_truth;
    for (const auto& [key, by_default] : inherited) {
      const io::Node* own = job.find(key);
      each += own == nullptr ? by_default : filled_size(own);
    }
    each.bytes += matrix.value_bytes() + each.placeholders * matrix.longest_value();
    total += {matrix.size() * each.values, matrix.size() * each.bytes};
    if (total.values > kMaxFilledValues || total.bytes > kMaxFilledText) {
      job.fail(
          fmt::format("with their placeholders filled in, the jobs pass the limit of {} values or "
                      "{} MiB of text; split the file",
                      kMaxFilledValues, kMaxFilledText / io::kMiB));
    }
  }
}

// Finds the setup that a job shares with earlier ones, or adds it.
class Setups {
 public:
  explicit Setups(const BatchOptions& flags) : flags_(flags) {}

  std::shared_ptr<const ModelSetup> of(Layers& layers, const io::Node& job) {
    std::string identity;
    for (const std::string_view key : keys_) {
      for (const OptionValue& value : layers.values(key))
        identity += fmt::format("{} {} {}", key, value.text.size(), value.text);
    }
    std::shared_ptr<const ModelSetup>& known = known_[identity];
    if (known) return known;
    if (known_.size() > kMaxModels)
      job.fail(fmt::format("a file may have {} models; split it", kMaxModels));
    ModelSetup setup = {flags_.model, flags_.device};
    layers.apply(model_options(), setup.model);
    layers.apply(device_options(), setup.device);
    return known = std::make_shared<const ModelSetup>(std::move(setup));
  }

 private:
  const BatchOptions& flags_;
  Keys keys_ = setup_keys();
  std::map<std::string, std::shared_ptr<const ModelSetup>> known_;
};

}  // namespace

JobsFile::JobsFile(const fs::path& path) : folder_(path.parent_path()), root_(io::read_yaml(path)) {
  const Keys of_run = joined({"batch", "grid"}, setup_keys());
  const Keys of_job = job_keys();
  const Keys all = joined(of_run, of_job);
  if (!root_.is_map() || root_.find("jobs") == nullptr || root_.at("jobs").items().empty()) {
    throw InputError(fmt::format(
        "{}: there are no jobs; expected a list such as  jobs: [{{output: a.mp4, frames: 60}}]",
        path.string()));
  }
  refuse_misplaced(root_, of_job, "this belongs in a job or under defaults");
  warn_of_unknown(root_, joined(of_run, {"defaults", "jobs"}));
  const io::Node* defaults = root_.find("defaults");
  if (defaults != nullptr) warn_of_unknown(*defaults, all);

  const io::Node* grid = root_.find("grid");
  if (grid == nullptr && defaults != nullptr) grid = defaults->find("grid");
  if (grid != nullptr) grid_ = GridOptions(*grid);

  check_limits(root_, grid_, joined(setup_keys(), of_job));
  const Keys of_setup = setup_keys();
  for (const io::Node& job : root_.at("jobs").items()) {
    refuse_misplaced(job, of_setup, "put it at the top of the file, or in the job's matrix");
    refuse_misplaced(job, of_run, "all jobs share this; put it at the top of the file");
    warn_of_unknown(job, all);
  }
}

BatchOptions JobsFile::settings(BatchOptions options) const {
  const MatrixPoint nowhere;
  Layers layers(options.flags, nowhere, folder_);
  layers.set_maps(&root_, root_.find("defaults"));
  for (const OptionValue& v : layers.values("batch")) options.batch = v.integer(1, kMaxWorlds);
  if (grid_.output != nullptr) {
    const fs::path in_file = layers.value(*grid_.output, "grid").path();
    if (!options.grid) options.grid = in_file;
  }
  if (grid_.node != nullptr && !options.grid) {
    warn(fmt::format("{}: the grid has no output, so it is made only with --grid FILE",
                     grid_.node->place()));
  }
  return options;
}

void JobsFile::for_each_job(const BatchOptions& options,
                            const std::function<void(const ListedJob&)>& visit) const {
  const io::Node* defaults = root_.find("defaults");
  const Keys keys = joined(setup_keys(), job_keys());
  Setups setups(options);
  std::set<std::string> grid_keys;
  for (const io::Node& entry : root_.at("jobs").items()) {
    const Matrix matrix(entry, defaults, keys, options.flags);
    for (size_t index = 0; index < matrix.size(); ++index) {
      ListedJob listed = {entry.place(), {}, nullptr, matrix.at(index), {}};
      Layers layers(options.flags, listed.point, folder_);
      layers.set_maps(&root_, defaults);
      listed.setup = setups.of(layers, entry);
      layers.set_maps(&entry, defaults);
      JobOptions& job = listed.options;
      layers.apply(content_options(), job);
      layers.apply(prompt_options(), job.prompt_options);
      layers.apply(pilot_options(), job.world);
      drop_rival_defaults(entry, listed.point, job);
      layers.apply(video_options(), job);
      layers.apply(sampling_options(), job.world.sampling);
      if (const auto* seed = listed.point.find("seed"))
        job.world.seed = seed->value->json.get<uint64_t>();
      listed.tile = grid_.tile_for(layers, listed.point, grid_keys);
      layers.check_axes_are_used(keys);
      visit(listed);
    }
  }
  grid_.check_all_found(grid_keys);
}

}  // namespace worldgen::apps
