#include "io/models/model_loader.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"
#include "io/base/file.h"
#include "io/base/text.h"
#include "io/models/family.h"
#include "io/tensors/checkpoint.h"

namespace worldgen::io {
namespace {

namespace fs = std::filesystem;

ActionSpace checked_action_space(const Config& config, const Model& model) {
  ActionSpace space = {model.action_count(), config.actions.names, model.button_count()};
  if (model.key_map() != nullptr) space.key_map = *model.key_map();
  if (model.action_range() != nullptr) space.range = *model.action_range();
  if (std::ssize(space.names) > space.count) {
    refuse(config.path, fmt::format("actions.names has {} names, but the model has {} actions",
                                    space.names.size(), space.count));
  }
  for (const KeyBinding& binding : config.actions.keys) {
    parse_action(action_text(binding.action, space), space,
                 config.path.string() + ": actions.keys");
  }
  if (const std::optional<Action>& idle = config.actions.idle) {
    parse_action(action_text(*idle, space), space, config.path.string() + ": actions.idle");
  }
  return space;
}

}  // namespace

TensorMap WeightFiles::read(const fs::path& path, std::vector<std::string> preferred) {
  Checkpoint checkpoint =
      read_checkpoint(path, {paths.empty() ? key : std::nullopt, std::move(preferred)});
  if (kStateFormat.matches(checkpoint.metadata)) {
    refuse(checkpoint.path, "is a saved state, not weights; continue from it with --resume");
  }
  paths.push_back(checkpoint.path);
  std::ranges::move(checkpoint.other_paths, std::back_inserter(paths));
  std::ranges::move(checkpoint.warnings, std::back_inserter(warnings));
  return std::move(checkpoint.tensors);
}

void check_file(const fs::path& path, std::string_view what, const std::function<void()>& check) {
  try {
    check();
  } catch (const InputError& error) {
    refuse(path, fmt::format("is not {}: {}", what, error.what()));
  }
}

std::shared_ptr<const Architecture> Architecture::with(const ModelChoices& choices) const {
  throw InputError(
      choices.size
          ? "--size: this model's size is fixed by its weights; --scale enlarges its pictures"
          : "--decoder: this model has no choice of decoders");
}

std::optional<fs::path> Architecture::find_checkpoint(const Config& config) const {
  std::error_code ignored;
  for (const fs::path& folder : config.model_dirs) {
    for (const fs::path& name : {*config.checkpoint, config.checkpoint->filename()}) {
      if (fs::exists(folder / name, ignored)) return folder / name;
    }
  }
  return io::find_checkpoint(config.path, *config.checkpoint);
}

std::string Architecture::why_not_found(const Config& config) const {
  return checkpoint_not_found(*config.checkpoint) + "; give its path with --weights";
}

std::optional<fs::path> find_checkpoint(const Config& config) {
  return config.checkpoint ? config.model->find_checkpoint(config) : std::nullopt;
}

std::optional<fs::path> find_checkpoint(const fs::path& config, const fs::path& checkpoint) {
  std::error_code ignored;
  for (const fs::path& path : {config.parent_path() / checkpoint, checkpoint}) {
    if (fs::exists(path, ignored)) return path;
  }
  return std::nullopt;
}

std::string checkpoint_not_found(const fs::path& checkpoint) {
  return fmt::format("the checkpoint '{}' {}", printable(checkpoint.string()),
                     checkpoint.is_absolute()
                         ? "does not exist"
                         : "is neither beside the config nor in the working directory");
}

LoadedModel::LoadedModel(const Config& config, const LoadOptions& options)
    : architecture_(config.model), window_(options.window) {
  if (window_) architecture_->check_window(*window_);
  if (const auto path = options.weights ? options.weights : find_checkpoint(config)) {
    WeightFiles files;
    files.key = options.weights_key;
    weights_->tensors = architecture_->read_weights(*path, config, files);
    weights_path_ = files.paths.front();
    companion_paths_.assign(files.paths.begin() + 1, files.paths.end());
    warnings_ = std::move(files.warnings);
    tokenizer_ = std::move(files.tokenizer);
  } else if (config.checkpoint) {
    refuse(config.path, architecture_->why_not_found(config));
  } else if (options.random_if_unnamed) {
    weights_->tensors = architecture_->random_weights(config);
  } else {
    refuse(config.path, "names no checkpoint; give one with --weights, or set model.checkpoint");
  }

  try {
    model_ = architecture_->build(weights(), window_, warnings_);
    if (!tokenizer_) tokenizer_ = architecture_->tokenizer(weights());
  } catch (const InputError& error) {
    refuse(weights_path_.value_or(config.path), error.what());
  }
  action_space_ = checked_action_space(config, *model_);
  if (!config.actions.default_script.empty()) {
    default_actions_ = parse_actions(config.actions.default_script, action_space_,
                                     config.path.string() + ": actions.default");
  }
}

LoadedModel LoadedModel::with_weights(TensorMap weights) const {
  LoadedModel other = *this;
  other.weights_ = std::make_shared<Weights>();
  other.weights_->tensors = std::move(weights);
  other.warnings_.clear();
  other.model_ = architecture_->build(other.weights(), window_, other.warnings_);
  return other;
}

const std::string& LoadedModel::fingerprint() const {
  std::call_once(weights_->hashed, [this] {
    const SpecEntries entries = architecture_->entries();
    weights_->fingerprint =
        content_hash({architecture_->fingerprinted(weights()), {entries.begin(), entries.end()}});
  });
  return weights_->fingerprint;
}

}  // namespace worldgen::io
