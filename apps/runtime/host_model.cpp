#include "apps/runtime/host_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "apps/runtime/build_info.h"
#include "apps/runtime/bundled.h"
#include "core/base/error.h"
#include "core/engine/policy_runner.h"
#include "io/base/file.h"
#include "io/base/limits.h"
#include "io/base/text.h"
#include "io/hub/cache.h"
#include "io/models/family.h"
#include "io/output/output.h"
#include "io/tensors/checkpoint.h"
#include "io/text/cleaning.h"

namespace worldgen::apps {
namespace {

namespace fs = std::filesystem;

fs::path default_config(const Warn& warn) {
  if (const std::optional<fs::path> pong = bundled_config("pong")) return *pong;
  // The program was copied on its own.
  constexpr const char* kProblem = "the bundled configs are not installed with the program";
  fs::path path = fs::path(kSourceFolder) / "configs/pong.yaml";
  std::error_code error;
  if (!fs::exists(path, error)) throw InputError(fmt::format("{}; give --config FILE", kProblem));
  warn(fmt::format("{}; using {}, from where it was built", kProblem, path.string()));
  return path;
}

// The config that was published with the weights is taken over our copy of it.
std::optional<fs::path> published_config(const io::hub::ListedModel& model) {
  const io::hub::File& checkpoint = model.files.front();
  const io::hub::File config = {checkpoint.repository, "config.yaml"};
  if (std::ranges::count(model.files, config.path, &io::hub::File::path) == 0) return std::nullopt;
  for (const fs::path& snapshot : io::hub::snapshots(checkpoint.repository)) {
    if (io::hub::find_in(snapshot, checkpoint)) return io::hub::find_in(snapshot, config);
  }
  return std::nullopt;
}

// Points the bundled config of a published model at the hub's cache, unless it finds its weights.
void use_cached_weights(const io::hub::ListedModel& model, io::Config& config) {
  if (io::find_checkpoint(config)) return;
  if (const std::optional<fs::path> own = published_config(model)) {
    const std::vector<fs::path> model_dirs = std::move(config.model_dirs);
    config = io::read_config(*own);
    config.model_dirs = model_dirs;
  } else if (const auto checkpoint = io::hub::find_cached(model.files.front())) {
    config.checkpoint = fs::absolute(*checkpoint);
  }
}

io::LoadOptions load_options(const io::Config& config, const ModelOptions& options) {
  const bool may_be_random = options.random_weights || options.random_if_unnamed;
  const io::hub::ListedModel* model = published_model(config.path);
  if (model != nullptr && !options.weights && (config.checkpoint || !may_be_random) &&
      !io::find_checkpoint(config)) {
    const io::hub::File& checkpoint = model->files.front();
    io::refuse(model->name,
               fmt::format("the checkpoint, {} of {}, is not in the hub's cache, {}; {}, or give {}"
                           "its path with --weights",
                           checkpoint.path, checkpoint.repository, io::hub::cache_folder().string(),
                           io::hub::pull_advice(model->name),
                           config.checkpoint ? "its folder with --model-dir or " : ""));
  }
  return {options.weights, options.window, may_be_random, options.weights_key};
}

}  // namespace

io::Config open_config(const ModelOptions& options, const Warn& warn) {
  if (options.random_weights && options.weights) {
    throw InputError("--weights and --random-weights contradict each other; keep one");
  }
  fs::path path = options.config ? *options.config : default_config(warn);
  check_not_misnamed(path);
  std::vector<fs::path> model_dirs = options.model_dirs;
  std::error_code error;
  if (fs::is_directory(path, error)) {
    const std::optional<fs::path> found = config_for_folder(path);
    if (!found) {
      io::refuse(path,
                 "is a folder without a config.yaml, and not one of `worldgen models`; give it as "
                 "--model-dir or --weights, with a --config");
    }
    if (published_model(*found) != nullptr) model_dirs.insert(model_dirs.begin(), path);
    path = *found;
  }
  if (fs::is_regular_file(path, error) && io::looks_like_checkpoint(path)) {
    io::refuse(path, "is not a config; give weights with --weights, or a state with --resume");
  }
  io::Config config = io::read_config(path);
  config.model_dirs = std::move(model_dirs);
  const io::hub::ListedModel* published = published_model(path);
  if (published != nullptr && !options.weights && !options.random_weights) {
    use_cached_weights(*published, config);
    if (options.random_if_unnamed && config.model_dirs.empty() && config.checkpoint &&
        !io::find_checkpoint(config)) {
      warn(fmt::format("{} has not been pulled, so its weights are random", published->name));
      config.checkpoint.reset();
    }
  }
  std::ranges::for_each(config.warnings, warn);
  if (options.random_weights) config.checkpoint.reset();
  if (options.choices.size || options.choices.tiny_decoder)
    config.model = config.model->with(options.choices);
  return config;
}

io::PilotConfig open_pilot_config(const fs::path& path, const Warn& warn) {
  check_not_misnamed(path);
  io::PilotConfig config = io::read_pilot_config(path);
  std::ranges::for_each(config.warnings, warn);
  return config;
}

io::LoadedPilot open_pilot(const io::PilotConfig& config, const Warn& warn) {
  io::LoadedPilot pilot = io::load_pilot(config);
  std::ranges::for_each(pilot.warnings, warn);
  return pilot;
}

HostModel::HostModel(const ModelOptions& options, const Warn& warn)
    : HostModel(open_config(options, warn), options, warn) {}

HostModel::HostModel(io::Config config, const ModelOptions& options, Warn warn,
                     InputWatch::Clock::time_point since)
    : io::LoadedModel(config, load_options(config, options)),
      config_(std::move(config)),
      window_(options.window),
      choices_(options.choices),
      warn_(std::move(warn)),
      files_{{fs::absolute(config_.path), "the config"}} {
  std::ranges::for_each(warnings(), warn_);
  if (const auto& path = weights_path()) add_weights(*path, "the model's weights", since);
  for (const fs::path& path : companion_paths()) add_weights(path, "the model's weights", since);
}

void HostModel::add_weights(const fs::path& path, const std::string& role,
                            InputWatch::Clock::time_point since) {
  files_.emplace_back(fs::absolute(path), role);
  // An index is read once, and a trainer may go on rewriting it.
  if (path.extension() != ".json") watch_.add_mapped(path, since);
}

io::LoadedPilot HostModel::read_pilot(const fs::path& config) {
  const InputWatch::Clock::time_point since = InputWatch::Clock::now();
  io::LoadedPilot loaded = open_pilot(open_pilot_config(config, warn_), warn_);
  files_.emplace_back(fs::absolute(config), "the pilot's config");
  add_weights(loaded.weights_path, "the pilot's weights", since);
  for (const fs::path& path : loaded.companion_paths)
    add_weights(path, "the pilot's weights", since);
  return loaded;
}

double HostModel::fps() const { return config_.output.fps.value_or(io::VideoSettings().fps); }

Warn HostModel::warn_once() const {
  return [this](std::string_view line) {
    if (warned_.emplace(line).second) warn_(line);
  };
}

std::unique_ptr<io::PromptReader> HostModel::open_prompt(const fs::path& path,
                                                         const io::PromptOptions& options) const {
  check_takes_pictures();
  io::PromptOptions chosen = options;
  if (needs_picture()) chosen.fit = fit(options.fit);
  return io::open_prompt(path, frame_shape(), chosen, fps(), warn_once());
}

io::Fit HostModel::fit(std::optional<io::Fit> asked) const {
  if (needs_picture() && asked.value_or(io::Fit::kCrop) == io::Fit::kCrop)
    return io::Fit::kPillowCrop;
  return asked.value_or(io::Fit::kStretch);
}

void HostModel::check_takes_pictures() const {
  const Autoencoder* autoencoder = model()->autoencoder();
  if (autoencoder != nullptr && !autoencoder->why_no_encoder.empty())
    throw InputError(autoencoder->why_no_encoder);
}

std::vector<int32_t> HostModel::tokenize(std::string_view text, const Warn& warn) const {
  if (tokenizer() == nullptr)
    throw InputError("this model takes no text; it is steered by actions");
  if (text.size() > io::kMaxTextBytes) {
    throw InputError(
        fmt::format("the text is longer than the limit of {} MiB", io::kMaxTextBytes / io::kMiB));
  }
  const Network& network = model()->network();
  const int most = network.buffer(network.input(kContextInput).value()).rows();
  auto [ids, is_cut] = tokenizer()->encode(io::clean_text(text), most);
  if (is_cut) {
    (warn ? warn : warn_once())(fmt::format(
        "the text {} is longer than {} tokens, so its end is cut off", io::quote(text), most));
  }
  return std::move(ids);
}

std::string HostModel::describe(const io::PromptOptions& options) const {
  std::string text;
  if (options.range)
    text += fmt::format(" range {}:{}", options.range->first, options.range->end.value_or(-1));
  if (options.fps)
    text +=
        fmt::format(" fps {}", options.fps == io::PromptOptions::kModelFps ? fps() : *options.fps);
  if (options.fit) text += fmt::format(" fit {}", static_cast<int>(*options.fit));
  return text;
}

void HostModel::set_weights(TensorMap weights) {
  io::LoadedModel::operator=(with_weights(std::move(weights)));
}

std::shared_ptr<const io::LoadedPilot> HostModel::pilot(const fs::path& config) {
  if (const auto known = pilots_.find(config); known != pilots_.end()) return known->second;
  io::LoadedPilot loaded = read_pilot(config);
  try {
    check_fit(*loaded.pilot, *model());
  } catch (const InputError& error) {
    io::refuse(loaded.config.path, error.what());
  }
  return pilots_[config] = std::make_shared<io::LoadedPilot>(std::move(loaded));
}

}  // namespace worldgen::apps
