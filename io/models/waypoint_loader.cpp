// Waypoint-1.5, whose config has its keys at the top level.

#include "io/models/waypoint_loader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/models/waypoint/autoencoder.h"
#include "core/models/waypoint/model.h"
#include "core/models/waypoint/weights.h"
#include "io/base/text.h"
#include "io/hub/cache.h"
#include "io/models/family.h"

namespace worldgen::io {
namespace {

namespace fs = std::filesystem;
using waypoint::Spec;

constexpr std::array<IntegerKey<Spec>, 17> kIntegerKeys = {{
    {"height", &Spec::height, 1, 128},
    {"width", &Spec::width, 1, 128},
    {"channels", &Spec::channels, 1, 1024},
    {"d_model", &Spec::d_model, 1, 16'384},
    {"n_layers", &Spec::n_layers, 1, 256},
    {"mlp_ratio", &Spec::mlp_ratio, 1, 16},
    {"n_heads", &Spec::n_heads, 1, 512},
    {"n_kv_heads", &Spec::n_kv_heads, 1, 512},
    {"local_window", &Spec::local_window, 1, 65'536},
    {"global_window", &Spec::global_window, 1, 65'536},
    {"global_pinned_dilation", &Spec::global_pinned_dilation, 1, 65'536},
    {"global_attn_period", &Spec::global_attn_period, 1, 256},
    {"global_attn_offset", &Spec::global_attn_offset, -256, 256},
    {"n_buttons", &Spec::n_buttons, 1, kMaxButtons},
    {"ctrl_conditioning_period", &Spec::ctrl_conditioning_period, 1, 256},
    {"base_fps", &Spec::base_fps, 1, 1000},
    {"inference_fps", &Spec::inference_fps, 1, 1000},
}};

// Keys that choose between architectures, and the one value of each that is built.
struct FixedKey {
  std::string_view name, value;
  bool required;
};

constexpr std::array<FixedKey, 11> kFixedKeys = {{
    {"model_type", "waypoint-1.5", true},
    {"value_residual", "true", true},
    {"noise_conditioning", "wan", true},
    {"rope_impl", "ortho", true},
    {"taehv_ae", "true", true},
    {"gated_attn", "false", false},
    {"moe", "false", false},
    {"prompt_conditioning", "null", false},
    {"causal", "true", false},
    {"ctrl_conditioning", "true", false},
    {"temporal_compression", "4", false},
}};

void check_fixed(const Node& root, const FixedKey& key) {
  const Node* node = key.required ? &root.at(key.name) : root.find(key.name);
  if (node == nullptr) return;
  const bool is_switch = key.value == "true" || key.value == "false";
  const std::string value = is_switch ? fmt::to_string(node->boolean()) : lower_case(node->text());
  if (value == key.value) return;
  node->fail(fmt::format("only {} is supported, not {}", key.value, quote(node->text())));
}

// Keys that repeat what others say.
void check_derived(const Node& root, const Spec& spec) {
  const Node* tokens = root.find("tokens_per_frame");
  if (tokens != nullptr && tokens->integer(1, 1 << 30) != spec.tokens()) {
    tokens->fail(fmt::format("must be height times width, which is {}", spec.tokens()));
  }
  const Node* patch = root.find("patch");
  const auto is_built = [](const Node& side) { return side.integer(1, 1024) == waypoint::kPatch; };
  if (patch != nullptr &&
      (patch->items().size() != 2 || !std::ranges::all_of(patch->items(), is_built))) {
    patch->fail("only [2, 2] is supported");
  }
}

constexpr const char* kOwnAutoencoder = "vae/diffusion_pytorch_model.safetensors";
constexpr const char* kNamedAutoencoder = "taehv1_5.pth";  // in what ae_uri names

class Waypoint final : public Architecture {
 public:
  Waypoint(Spec spec, std::string ae_uri) : spec_(std::move(spec)), ae_uri_(std::move(ae_uri)) {}

  std::string describe() const override {
    const FrameShape display = spec_.display(), latent = spec_.latent();
    return fmt::format(
        "waypoint-1.5, {}x{} from {}x{}x{}, width {}, {} heads on {}, {} blocks, windows {} and {}",
        display.width, display.height, latent.width, latent.height, latent.channels, spec_.d_model,
        spec_.n_heads, spec_.n_kv_heads, spec_.n_layers, spec_.local_window, spec_.global_window);
  }

  SpecEntries entries() const override {
    SpecEntries all;
    for (const FixedKey& key : kFixedKeys) {
      if (key.required) all.emplace_back(key.name, key.value);
    }
    add_integers(all, kIntegerKeys, spec_);
    all.emplace_back("scheduler_sigmas",
                     fmt::format("[{:.17g}]", fmt::join(spec_.scheduler_sigmas, ", ")));
    all.emplace_back("rope_theta", fmt::format("{:.17g}", spec_.rope_theta));
    all.emplace_back("rope_nyquist_frac", fmt::format("{:.17g}", spec_.rope_nyquist_frac));
    all.emplace_back("auto_aspect_ratio", fmt::to_string(spec_.auto_aspect_ratio));
    return all;
  }

  int button_count() const override { return spec_.n_buttons; }

  void check_window(int /*window*/) const override {
    throw InputError("--window: this model has two, its config's local_window and global_window");
  }

  std::vector<hub::File> borrowed_files(const Config& config) const override {
    std::error_code ignored;
    if (!hub::is_repository_name(ae_uri_) ||
        fs::exists(config.path.parent_path() / kOwnAutoencoder, ignored)) {
      return {};
    }
    return {{ae_uri_, kNamedAutoencoder}};
  }

  // The published autoencoder is a file of its own. A converted checkpoint has it inside.
  TensorMap read_weights(const fs::path& checkpoint, const Config& config,
                         WeightFiles& files) const override {
    TensorMap weights = waypoint::without_unused_tensors(files.read(checkpoint));
    const std::string prefix(waypoint::kAutoencoderPrefix);
    const auto in_autoencoder = [&](const auto& entry) { return entry.first.starts_with(prefix); };
    if (std::ranges::any_of(weights, in_autoencoder)) return weights;

    const fs::path path = find_autoencoder(files.paths.front(), config);
    TensorMap autoencoder;
    for (const auto& [name, tensor] : files.read(path)) autoencoder.emplace(prefix + name, tensor);
    check_file(path, "Waypoint's autoencoder", [&] {
      check_layout(waypoint::autoencoder_layout(spec_.channels, autoencoder), autoencoder);
    });
    weights.merge(autoencoder);
    return weights;
  }

  TensorMap random_weights(const Config& /*config*/) const override {
    return waypoint::formula_weights(spec_);
  }

  std::shared_ptr<const Model> build(const TensorMap& weights, std::optional<int> /*window*/,
                                     std::vector<std::string>& warnings) const override {
    std::shared_ptr<const Model> model = waypoint::build_model(spec_, weights);
    std::ranges::move(waypoint::weight_warnings(spec_, weights), std::back_inserter(warnings));
    return model;
  }

 private:
  // A taehv1_5.pth is taken only from where the user or the config points, as another project has
  // a different model under the same name.
  fs::path find_autoencoder(const fs::path& checkpoint, const Config& config) const {
    std::vector<fs::path> places = {checkpoint.parent_path() / kOwnAutoencoder,
                                    config.path.parent_path() / kOwnAutoencoder};
    for (const fs::path& folder : config.model_dirs)
      places.insert(places.end(), {folder / kOwnAutoencoder, folder / kNamedAutoencoder});
    if (!ae_uri_.empty()) {
      const fs::path named = config.path.parent_path() / with_home(ae_uri_);
      places.insert(places.end(), {named, named / kNamedAutoencoder});
    }
    if (const auto cached = hub::find_cached({ae_uri_, kNamedAutoencoder}))
      places.push_back(*cached);
    for (const fs::path& path : places) {
      std::error_code ignored;
      if (fs::is_regular_file(path, ignored)) return path;
    }
    std::string problem = fmt::format(
        "the autoencoder, {}, is beside neither the config nor the weights", kOwnAutoencoder);
    if (hub::is_repository_name(ae_uri_)) {
      problem += fmt::format(", and {} of {} is not in the hub's cache; {}", kNamedAutoencoder,
                             ae_uri_, hub::pull_advice(ae_uri_));
    } else if (!ae_uri_.empty()) {
      problem +=
          fmt::format(", and there is no {} at the ae_uri {}", kNamedAutoencoder, quote(ae_uri_));
    }
    refuse(config.path, problem);
  }

  Spec spec_;
  std::string ae_uri_;  // a repository, a folder or a file; may be empty
};

// With any value, so that another version is refused by name.
bool recognises(const fs::path& /*path*/, const Node& root) {
  return root.find("model_type") != nullptr;
}

void read(const Node& root, Config& config) {
  const Spec spec = read_waypoint_spec(root);
  const Node* ae_uri = root.find("ae_uri");
  config.model = std::make_shared<Waypoint>(spec, ae_uri == nullptr ? "" : ae_uri->text());
  std::vector<std::string_view> known = {"tokens_per_frame", "patch",    "conv_kw",
                                         "ae_uri",           "n_frames", "ctrl_cond_dropout",
                                         "checkpoint",       "output",   "actions"};
  for (const FixedKey& key : kFixedKeys) {
    if (!key.required) known.push_back(key.name);
  }
  warn_of_unknown(root, config.warnings, known, config.model->entries());
  if (const Node* section = root.find("sampling")) {
    section->fail("this model's sampling follows from scheduler_sigmas; remove the section");
  }
  // Absolute, so that a file of this common name in the working directory is never taken for it.
  config.checkpoint =
      checkpoint_in(root).value_or(fs::absolute(config.path).replace_filename("model.safetensors"));
  config.sampling = {spec.steps(), 1.0F, Commit::kClean};
  config.steps_key = "scheduler_sigmas";
  config.output.fps = spec.inference_fps;
}

}  // namespace

Spec read_waypoint_spec(const Node& root) {
  for (const FixedKey& key : kFixedKeys) check_fixed(root, key);
  Spec spec;
  read_integers(root, kIntegerKeys, spec);
  for (const Node& sigma : root.at("scheduler_sigmas").items()) {
    spec.scheduler_sigmas.push_back(sigma.number(0, 1));
  }
  if (const Node* node = root.find("rope_theta")) spec.rope_theta = node->number(1, 1e18);
  if (const Node* node = root.find("rope_nyquist_frac"))
    spec.rope_nyquist_frac = node->number(0, 1);
  if (const Node* node = root.find("auto_aspect_ratio")) spec.auto_aspect_ratio = node->boolean();
  check_derived(root, spec);
  validate_at(root, spec);
  return spec;
}

extern const Family kWaypointFamily = {recognises, read};

}  // namespace worldgen::io
