#include "apps/inspect/inspect.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <vector>

#include "apps/inspect/memory.h"
#include "apps/runtime/bundled.h"
#include "apps/runtime/option_table.h"
#include "apps/runtime/world_settings.h"
#include "apps/terminal/console.h"
#include "apps/terminal/json.h"
#include "core/base/error.h"
#include "core/models/common/stored_layers.h"
#include "io/actions/controls_text.h"
#include "io/base/text.h"
#include "io/models/family.h"
#include "io/output/output.h"
#include "io/state/state_file.h"
#include "io/tensors/checkpoint.h"

namespace worldgen::apps {
namespace {

namespace fs = std::filesystem;

// The same facts for people and as JSON.
class Description {
 public:
  template <typename T>
  void add(const std::string& key, const T& value) {
    json_[key] = value;
    add_line(key, fmt::to_string(value));
  }

  template <typename T>
  void add(const std::string& key, const std::vector<T>& values) {
    json_[key] = values;
    if (!values.empty()) add_line(key, fmt::to_string(fmt::join(values, ", ")));
  }

  void add_size(const std::string& key, size_t bytes) {
    json_[key + "_bytes"] = bytes;
    const double megabytes = static_cast<double>(bytes) / 1e6;
    add_line(key, megabytes < 1000 ? fmt::format("{:.1f} MB", megabytes)
                                   : fmt::format("{:.2f} GB", megabytes / 1000));
  }

  void add_totals(const TensorMap& tensors) {
    size_t elements = 0, bytes = 0;
    for (const auto& [name, tensor] : tensors) {
      elements += tensor.size();
      bytes += tensor.bytes().size();
    }
    add("tensor_count", tensors.size());
    add("elements", elements);
    add("bytes", bytes);
    const Int4Summary int4 = summarize_int4(tensors);
    if (int4.layers == 0) return;
    add("four_bit_layers", int4.layers);
    add("four_bit_weights", int4.weights);
    add("four_bit_groups", int4.groups);
  }

  void add_table(const TensorMap& tensors) {
    size_t width = 0;
    for (const auto& [name, tensor] : tensors) width = std::clamp<size_t>(name.size(), width, 80);
    Json& rows = json_["tensors"] = Json::array();
    lines_.emplace_back();
    for (const auto& [name, tensor] : tensors) {
      const std::string_view dtype = dtype_name(tensor.dtype());
      rows.push_back({{"name", name}, {"dtype", dtype}, {"shape", tensor.shape()}});
      lines_.push_back(fmt::format("{:{}}  {:4}  {}", io::printable(name), width + 1, dtype,
                                   shape_text(tensor.shape())));
    }
  }

  std::string text(bool json) const {
    return json ? json_line(json_) : fmt::to_string(fmt::join(lines_, "\n"));
  }

 private:
  void add_line(const std::string& key, const std::string& value) {
    std::string label(key);
    std::ranges::replace(label, '_', ' ');
    lines_.push_back(fmt::format("{:19}{}", label + ':', io::printable(value)));
  }

  Json json_;
  std::vector<std::string> lines_;
};

void describe_state(const fs::path& path, Description& out) {
  const io::StateFile file = io::read_state_file(path);
  const WorldState& world = file.state.world;
  const SavedSequence& kv_cache = world.sequences.front();
  out.add("kind", "state");
  out.add("version", file.version);
  out.add("fingerprint", file.fingerprint);
  out.add("checksum", file.checksum);
  out.add("seed", world.seed);
  out.add("steps_generated", world.steps_generated);
  out.add("steps", world.sampling.steps);
  out.add("cfg", world.sampling.guidance);
  out.add("commit", commit_name(world.sampling.commit));
  out.add("commit_is_default", file.state.commit_is_default);
  out.add("frames_committed", kv_cache.frames_committed);
  out.add("window", kv_cache.window);
  out.add("lanes", world.sequences.size());
  out.add("layers", kv_cache.layers.size());
  out.add("key_form", io::kKeyFormNames.at(static_cast<size_t>(kv_cache.key_form)));
  if (world.text) out.add("text", world.text->text.words);
  if (!world.pilot) return;
  out.add("pilot", file.state.pilot_fingerprint);
  out.add("temperature", world.pilot->temperature);
}

void describe_checkpoint(const io::Checkpoint& checkpoint, Description& out) {
  out.add("kind", "checkpoint");
  out.add("format", checkpoint.format);
  std::vector<std::string> metadata;
  for (const auto& [key, value] : checkpoint.metadata)
    metadata.push_back(fmt::format("{}={}", key, value));
  out.add("metadata", metadata);
  out.add("not_loaded", checkpoint.skipped);
  out.add_totals(checkpoint.tensors);
  out.add_table(checkpoint.tensors);
}

// Whether it is named like one of our outputs.
bool is_frames_name(const fs::path& path) {
  try {
    return io::format_of(path) != io::Format::kY4m;
  } catch (const InputError&) {
    return false;
  }
}

bool asks_for_memory(const InspectOptions& options) {
  return options.batch || options.formats.dtype || options.formats.attention ||
         options.sampling.guidance;
}

void describe_memory(HostModel& model, const InspectOptions& options, Description& out) {
  const WorldSettings world = resolve_world({{}, options.sampling, {}, {}}, model);
  const int batch = options.batch.value_or(1);
  const std::string dtype = options.formats.dtype.value_or("bf16");
  const bool fp8_attention = options.formats.attention == "fp8";
  if (dtype == "fp32" && options.formats.attention)
    throw InputError("--attention needs a GPU, and only the CPU has --dtype fp32");
  const MemoryNeed need =
      estimate_memory(*model.model(), world.sampling, batch, dtype, fp8_attention);
  out.add("batch", batch);
  out.add("dtype", dtype);
  if (fp8_attention) out.add("attention", "fp8");
  out.add_size("memory", need.total());
  out.add_size("weights", need.weights);
  out.add_size("caches", need.caches);
  out.add_size("scratch", need.scratch);
}

// A config is worth describing without its weights, but those that are there must fit it.
void describe_config(const fs::path& path, const InspectOptions& asked, Description& out) {
  ModelOptions options = asked.model;
  options.config = path;
  io::Config config = open_config(options, warn);
  const Sampling sampling = default_sampling(config);
  out.add("kind", "config");
  out.add("model", io::describe_model(config));
  out.add("steps", sampling.steps);
  out.add("cfg", sampling.guidance);
  out.add("commit", commit_name(sampling.commit));
  out.add("action_names", config.actions.names);
  if (!config.actions.default_script.empty()) {
    std::string script(io::trim(config.actions.default_script));
    std::ranges::replace(script, '\n', ' ');
    out.add("default_actions", script);
  }
  if (config.checkpoint) out.add("checkpoint", config.checkpoint->string());
  const bool found = options.weights || io::find_checkpoint(config);
  out.add("weights_found", found);
  if (!found) {
    if (const io::hub::ListedModel* published = published_model(config.path))
      out.add("to_fetch", "worldgen pull " + published->name);
    if (!asks_for_memory(asked)) return;
    options.random_weights = true;  // which have the same shapes
    config.checkpoint.reset();
    HostModel model(config, options, warn);
    return describe_memory(model, asked, out);
  }
  HostModel model(config, options, warn);
  std::vector<std::string> files = {model.weights_path().value().string()};
  files.insert(files.end(), model.companion_paths().begin(), model.companion_paths().end());
  if (files.size() > 1 || model.model()->has_context()) out.add("files", files);
  if (model.model()->has_context()) {
    if (const KeyMap* map = model.model()->key_map()) out.add("keys", io::describe_keys(*map));
  } else if (model.action_space().buttons > 0) {
    out.add("button_count", model.action_space().buttons);
  } else if (const ActionRange& range = model.action_space().range; !range.empty()) {
    out.add("action_dim", range.size());
    out.add("action_low", range.low);
    out.add("action_high", range.high);
  } else {
    out.add("action_count", model.action_space().count);
  }
  if (model.model()->has_reward_head()) out.add("reward_head", true);
  out.add("fingerprint", model.fingerprint());
  out.add_totals(model.weights());
  describe_memory(model, asked, out);
}

// A file that cannot be read is left to describe_config(), which has the better messages.
bool is_pilot(const fs::path& path) {
  try {
    return io::is_pilot_config(path);
  } catch (const InputError&) {
    return false;
  }
}

void describe_pilot(const fs::path& path, Description& out) {
  const io::PilotConfig config = open_pilot_config(path, warn);
  out.add("kind", "pilot");
  out.add("model", io::describe_pilot(config));
  out.add("action_count", config.spec.actions.size());
  out.add("temperature", config.temperature);
  if (config.checkpoint) out.add("checkpoint", config.checkpoint->string());
  const bool found = config.checkpoint && io::find_checkpoint(path, *config.checkpoint);
  out.add("weights_found", found);
  if (!found) return;
  const io::LoadedPilot pilot = open_pilot(config, warn);
  out.add("fingerprint", pilot.fingerprint);
  out.add_totals(pilot.weights);
}

}  // namespace

void run_inspect(const InspectOptions& options) {
  Description out;
  const fs::path path = find_config(options.file, options.file);
  const bool is_checkpoint = io::looks_like_checkpoint(path) && !config_for_folder(path);
  if (asks_for_memory(options) && (is_checkpoint || is_pilot(path)))
    io::refuse(path, "is not a world model's config, which --batch, --dtype and --cfg need");
  if (is_checkpoint) {
    const io::Checkpoint checkpoint = io::read_checkpoint(path, {options.model.weights_key});
    out.add("file", checkpoint.path.string());
    if (io::kStateFormat.matches(checkpoint.metadata)) {
      describe_state(checkpoint.path, out);
    } else {
      std::ranges::for_each(checkpoint.warnings, warn);
      describe_checkpoint(checkpoint, out);
    }
  } else {
    if (is_frames_name(options.file)) {
      throw InputError(fmt::format(
          "{}: holds frames or numbers; inspect takes a checkpoint, config or saved state",
          options.file.string()));
    }
    out.add("file", path.string());
    is_pilot(path) ? describe_pilot(path, out) : describe_config(path, options, out);
  }
  print_result(out.text(options.json));
}

}  // namespace worldgen::apps
