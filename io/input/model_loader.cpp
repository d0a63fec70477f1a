#include "io/input/model_loader.h"

#include <fmt/format.h>

#include <mutex>

#include "core/error.h"
#include "core/toy_wm/model.h"
#include "core/toy_wm/random_weights.h"
#include "io/input/checkpoint.h"
#include "io/input/file.h"
#include "io/input/model_section.h"
#include "io/input/safetensors.h"
#include "io/input/text.h"

namespace worldgen::io {
namespace {

namespace fs = std::filesystem;

TensorMap usable_weights(Checkpoint checkpoint) {
  if (kStateFormat.matches(checkpoint.metadata)) {
    refuse(checkpoint.path, "is a saved state, not weights; continue from it with --resume");
  }
  return toy_wm::without_unused_tensors(std::move(checkpoint.tensors));
}

ActionSpace checked_action_space(const Config& config, const Model& model) {
  ActionSpace space = {model.action_count(), config.actions.names};
  if (std::ssize(space.names) > space.count) {
    refuse(config.path, fmt::format("actions.names has {} names, but the model has {} actions",
                                    space.names.size(), space.count));
  }
  for (const KeyBinding& binding : config.actions.keys) {
    parse_action(std::to_string(binding.action.id), space, config.path.string() + ": actions.keys");
  }
  return space;
}

}  // namespace

std::optional<fs::path> find_checkpoint(const Config& config) {
  if (!config.checkpoint) return std::nullopt;
  std::error_code ignored;
  for (const fs::path& path :
       {config.path.parent_path() / *config.checkpoint, *config.checkpoint}) {
    if (fs::exists(path, ignored)) return path;
  }
  return std::nullopt;
}

struct LoadedModel::Contents {
  std::shared_ptr<const ModelSection> section;
  std::optional<fs::path> weights_path;
  TensorMap weights;
  std::shared_ptr<const Model> model;
  ActionSpace action_space;
  ActionSequence default_actions;
  std::once_flag fingerprinted;
  std::string fingerprint;
};

LoadedModel::LoadedModel(const Config& config, const LoadOptions& options)
    : contents_(std::make_shared<Contents>()) {
  Contents& loaded = *contents_;
  loaded.section = config.model;
  const toy_wm::Spec& spec = config.model->spec;
  if (options.window && (*options.window < 1 || *options.window > spec.n_window)) {
    throw InputError(fmt::format("--window {}: this model's window can be 1 to {}", *options.window,
                                 spec.n_window));
  }

  if (const auto path = options.weights ? options.weights : find_checkpoint(config)) {
    Checkpoint checkpoint = read_checkpoint(*path);
    loaded.weights_path = checkpoint.path;
    loaded.weights = usable_weights(std::move(checkpoint));
  } else if (config.checkpoint) {
    const std::string name = printable(config.checkpoint->string());
    refuse(config.path,
           fmt::format("the checkpoint '{}' {}; give its path with --weights", name,
                       config.checkpoint->is_absolute()
                           ? "does not exist"
                           : "is neither beside the config nor in the working directory"));
  } else if (options.random_if_unnamed) {
    loaded.weights = toy_wm::random_weights(spec);
  } else {
    refuse(config.path, "names no checkpoint; give one with --weights, or set model.checkpoint");
  }

  try {
    loaded.model = toy_wm::build_model(spec, loaded.weights, options.window);
  } catch (const InputError& error) {
    refuse(loaded.weights_path.value_or(config.path), error.what());
  }
  loaded.action_space = checked_action_space(config, *loaded.model);
  if (!config.actions.default_script.empty()) {
    loaded.default_actions = parse_actions(config.actions.default_script, loaded.action_space,
                                           config.path.string() + ": actions.default");
  }
}

const std::shared_ptr<const Model>& LoadedModel::model() const { return contents_->model; }

const ActionSpace& LoadedModel::action_space() const { return contents_->action_space; }

const ActionSequence& LoadedModel::default_actions() const { return contents_->default_actions; }

const std::optional<fs::path>& LoadedModel::weights_path() const { return contents_->weights_path; }

const TensorMap& LoadedModel::weights() const { return contents_->weights; }

const std::string& LoadedModel::fingerprint() const {
  std::call_once(contents_->fingerprinted, [this] {
    const auto entries = model_entries(*contents_->section);
    contents_->fingerprint = content_hash({contents_->weights, {entries.begin(), entries.end()}});
  });
  return contents_->fingerprint;
}

}  // namespace worldgen::io
