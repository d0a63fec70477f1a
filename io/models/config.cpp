#include "io/models/config.h"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "io/actions/actions.h"
#include "io/base/document.h"
#include "io/base/file.h"
#include "io/base/limits.h"
#include "io/base/text.h"
#include "io/models/family.h"

namespace worldgen::io {
namespace {

void read_output(const Node& section, Config& config) {
  warn_of_unknown(section, config.warnings, {"fps", "crf", "scale"});
  OutputSection& output = config.output;
  if (const Node* node = section.find("fps")) output.fps = node->number(kMinFps, kMaxFps);
  if (const Node* node = section.find("crf"))
    output.crf = static_cast<int>(node->integer(0, kMaxCrf));
  if (const Node* node = section.find("scale")) {
    output.scale = static_cast<int>(node->integer(1, kMaxScale));
  }
}

std::vector<std::string> read_action_names(const Node& list) {
  if (list.items().size() > kMaxActionNames) {
    list.fail(fmt::format("has more than the limit of {} names", kMaxActionNames));
  }
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const Node& name : list.items()) {
    if (!is_usable_action_name(name.text())) {
      name.fail(quote(name.text()) +
                " cannot name an action; use one word that is not a number or 'action', "
                "without any of , ; * # [ { or quotes");
    }
    if (!seen.insert(lower_case(name.text())).second) {
      name.fail(quote(name.text()) + " names two actions");
    }
    names.push_back(name.text());
  }
  return names;
}

// How many actions there are is known only once the weights are read, so ids are checked again
// then. The weights also hold a vector's bounds.
ActionSpace unbounded_space(const Config& config) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  const ActionsSection& actions = config.actions;
  return {.count = ActionSpace::kUnknownCount,
          .names = actions.names,
          .buttons = config.model->button_count(),
          .range = {std::vector(actions.dim, -kLargest), std::vector(actions.dim, kLargest)}};
}

void read_action_settings(const Node& section, Config& config) {
  warn_of_unknown(section, config.warnings, {"names", "keys", "idle", "default"});
  for (const char* key : {"names", "keys", "idle"}) {
    const Node* node = section.find(key);
    if (node != nullptr && config.model->button_count() > 0)
      node->fail("this model takes keys, not action ids; remove it");
  }
  ActionsSection& actions = config.actions;
  if (const Node* names = section.find("names")) {
    if (actions.dim > 0) names->fail("this model's action is a vector, not an id; remove it");
    actions.names = read_action_names(*names);
  }
  const ActionSpace space = unbounded_space(config);
  if (const Node* keys = section.find("keys")) {
    for (const Node& key : keys->entries()) {
      actions.keys.push_back({key.key(), parse_action(key.text(), space, key.place())});
    }
  }
  if (const Node* idle = section.find("idle")) {
    actions.idle = parse_action(idle->text(), space, idle->place());
  }
  if (const Node* script = section.find("default")) {
    for (const Node& part : script->is_list() ? script->items() : std::span(script, 1)) {
      parse_actions(part.text(), space, part.place());
      actions.default_script += (actions.default_script.empty() ? "" : "\n") + part.text();
    }
  }
}

}  // namespace

std::optional<PictureSize> parse_size(std::string_view text) {
  constexpr int64_t kSmallest = 16, kLargest = 4096;
  const size_t cross = text.find_first_of("xX*");
  if (cross == std::string_view::npos) return std::nullopt;
  const int64_t width = parse_integer(trim(text.substr(0, cross))).value_or(0);
  const int64_t height = parse_integer(trim(text.substr(cross + 1))).value_or(0);
  if (std::min(width, height) < kSmallest || std::max(width, height) > kLargest)
    return std::nullopt;
  return PictureSize{static_cast<int>(width), static_cast<int>(height)};
}

std::string size_text(PictureSize size) { return fmt::format("{}x{}", size.width, size.height); }

void read_sampling(const Node& root, Config& config) {
  const Node* section = root.find("sampling");
  if (section == nullptr) return;
  warn_of_unknown(*section, config.warnings, {"steps", "cfg", "commit"});
  SamplingSection& sampling = config.sampling;
  if (const Node* node = section->find("steps")) {
    sampling.steps = static_cast<int>(node->integer(1, kMaxSteps));
  }
  if (const Node* node = section->find("cfg")) {
    sampling.guidance = static_cast<float>(node->number(-kMaxGuidance, kMaxGuidance));
  }
  if (const Node* node = section->find("commit")) {
    sampling.commit = static_cast<Commit>(node->choice(kCommitNames));
  }
}

bool is_model_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored) && find_family(path, {}) != nullptr;
}

Config read_config(const std::filesystem::path& path) {
  return read_config(path, is_model_folder(path) ? Node() : read_yaml(path));
}

Config read_config(const std::filesystem::path& path, const Node& root) {
  const Family* family = root.is_map() || root.is_null() ? find_family(path, root) : nullptr;
  if (family == nullptr) {
    if (!root.is_map()) refuse(path, "is not a config; expected YAML with a 'model:' section");
    if (root.find("pilot") != nullptr)
      refuse(path, "describes a pilot, not a world model; give it as --pilot");
    family = &default_family();
  }
  Config config;
  config.path = path;
  family->read(root, config);
  if (const Node* section = root.find("output")) read_output(*section, config);
  if (const Node* section = root.find("actions")) read_action_settings(*section, config);
  return config;
}

void check_sampling_options(const Config& config, const SamplingSection& options) {
  if (!config.sampling_is_fixed()) return;
  if (options.steps)
    throw InputError(
        fmt::format("--steps: this model's steps are its config's {}", config.steps_key));
  if (options.guidance) throw InputError("--cfg: this model has no guidance");
  if (options.commit) throw InputError("--commit: this model always caches the clean frame");
}

std::string config_text(const Config& config) {
  YAML::Node root(YAML::NodeType::Map);
  const std::string section = config.model->section();
  YAML::Node model = section.empty() ? root : root[section];
  for (const auto& [key, value] : config.model->entries()) model[key] = YAML::Load(value);
  if (config.checkpoint) model["checkpoint"] = config.checkpoint->string();
  if (!config.text_switches.empty()) model["switch_frame_indices"] = config.text_switches;

  // fmt gives a float's shortest form, and yaml-cpp all its digits.
  const auto set = [&](const char* name, const char* key, const auto& value) {
    if (value) root[name][key] = fmt::to_string(*value);
  };
  if (const SamplingSection& sampling = config.sampling; !config.sampling_is_fixed()) {
    set("sampling", "steps", sampling.steps);
    set("sampling", "cfg", sampling.guidance);
    if (sampling.commit)
      set("sampling", "commit", &kCommitNames.at(static_cast<size_t>(*sampling.commit)));
  }
  set("output", "fps", config.output.fps);
  set("output", "crf", config.output.crf);
  set("output", "scale", config.output.scale);

  const ActionsSection& actions = config.actions;
  if (!actions.names.empty()) root["actions"]["names"] = actions.names;
  const ActionSpace space = unbounded_space(config);
  YAML::Node keys;
  for (const auto& [key, action] : actions.keys) {
    const auto id = static_cast<size_t>(action.id);
    keys.force_insert(key,
                      id < actions.names.size() ? actions.names[id] : action_text(action, space));
  }
  if (!actions.keys.empty()) root["actions"]["keys"] = keys;
  if (actions.idle) root["actions"]["idle"] = action_text(*actions.idle, space);
  if (!actions.default_script.empty()) root["actions"]["default"] = actions.default_script;
  return YAML::Dump(root) + '\n';
}

std::string describe_model(const Config& config) { return config.model->describe(); }

}  // namespace worldgen::io
