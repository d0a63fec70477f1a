#include "apps/eval/entrants.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "apps/jobs/short_names.h"
#include "core/base/error.h"
#include "core/metrics/image_quality.h"
#include "io/base/file.h"

namespace worldgen::apps {
namespace {

constexpr size_t kMaxModels = 64;

Entrant open_entrant(const ModelOptions& model, const EvalOptions& options) {
  Entrant entrant = {"", std::make_unique<HostModel>(model, warn), {}};
  entrant.model->check_takes_pictures();
  entrant.world = resolve_world(options.world, *entrant.model);
  return entrant;
}

// By their weights if they share a config. Models that would share a name are numbered.
void name_models(std::vector<Entrant>& models, const EvalOptions& options) {
  std::vector<std::filesystem::path> paths;
  paths.reserve(models.size());
  for (const Entrant& entrant : models) paths.push_back(entrant.model->config().path);
  const bool share_config = std::ranges::count(paths, paths.front()) == std::ssize(paths);
  const std::vector<std::string> names =
      short_names(share_config && !options.weights.empty() ? options.weights : paths);
  for (size_t i = 0; i < models.size(); ++i) {
    const bool is_shared = std::ranges::count(names, names[i]) > 1;
    models[i].name = is_shared ? fmt::format("{} ({})", names[i], i + 1) : names[i];
  }
}

void check_text(const std::vector<Entrant>& models, const std::optional<std::string>& text) {
  bool is_taken = false;
  for (const Entrant& entrant : models) {
    if (entrant.model->tokenizer() == nullptr) continue;
    is_taken = true;
    if (text) entrant.model->tokenize(*text);
  }
  if (text && !is_taken) throw InputError("--text: none of these models takes a text");
  if (!text && is_taken) warn("there is no --text, so the model follows the empty text");
}

void check_shapes(const std::vector<Entrant>& models, const EvalOptions& options) {
  const FrameShape first = models.front().model->frame_shape();
  for (const Entrant& entrant : models) {
    const FrameShape shape = entrant.model->frame_shape();
    if (options.strip && shape.channels > io::kMaxColourChannels) {
      throw InputError(fmt::format("--strip: a picture has 1 to 4 channels, and {} has {}",
                                   entrant.name, shape.channels));
    }
    if (shape != first) {
      warn(fmt::format(
          "{} has frames of {}x{}x{}, and {} of {}x{}x{}; each is scored at its own size, so "
          "compare each only with its baselines",
          models.front().name, first.width, first.height, first.channels, entrant.name, shape.width,
          shape.height, shape.channels));
    }
    if (std::min(shape.height, shape.width) < kSsimWindow) {
      warn(fmt::format("{0} has no SSIM, as its frames are smaller than {1}x{1}", entrant.name,
                       kSsimWindow));
    }
  }
}

// A model goes on from the reference's KV cache, which only means the same to the same network.
void check_reference(const HostModel& reference, const Entrant& entrant) {
  const std::string own = io::describe_model(entrant.model->config());
  const std::string wanted = io::describe_model(reference.config());
  if (own == wanted && entrant.model->frame_shape() == reference.frame_shape() &&
      entrant.model->action_space().count == reference.action_space().count)
    return;
  throw InputError(
      fmt::format("--reference must be the same model in another number format; to compare other "
                  "models, give each as --config\nit is {}, but {} is {}",
                  wanted, entrant.name, own));
}

}  // namespace

Entrants::Entrants(const EvalOptions& options) {
  const size_t configs = options.configs.size(), weights = options.weights.size();
  if (configs > 1 && weights > 0 && weights != configs) {
    throw InputError(
        fmt::format("there are {} of --config and {} of --weights; give --weights once for each "
                    "--config, or not at all",
                    configs, weights));
  }
  const size_t count = std::max({configs, weights, size_t{1}});
  if (count > kMaxModels) {
    throw InputError(fmt::format("{} models pass the limit of {} in one run", count, kMaxModels));
  }
  for (size_t i = 0; i < count; ++i) {
    ModelOptions model = options.model;
    if (configs > 0) model.config = options.configs[std::min(i, configs - 1)];
    if (weights > 0) model.weights = options.weights[i];
    models.push_back(open_entrant(model, options));
  }
  name_models(models, options);
  check_text(models, options.text);
  if (options.reference) {
    ModelOptions model = options.model;
    model.config = options.reference;
    reference = open_entrant(model, options);
    reference->name = "the reference";
    for (const Entrant& entrant : models) check_reference(*reference->model, entrant);
  }
  check_shapes(models, options);
}

}  // namespace worldgen::apps
