// Matrix-Game 2.0. Its config is a checkpoint's folder, the config.json in that, or the YAML of the
// original project. No file is complete, so the rest follows from the number of keys.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include <fmt/ranges.h>
#include "core/models/matrix_game/image_encoder.h"
#include "core/models/matrix_game/model.h"
#include "core/models/matrix_game/weights.h"
#include "core/models/wan/vae.h"
#include "core/models/wan/weights.h"
#include "io/base/limits.h"
#include "io/base/text.h"
#include "io/models/wan_files.h"
#include "io/models/wan_keys.h"

namespace worldgen::io {
namespace {

namespace fs = std::filesystem;
using matrix_game::kModes;
using matrix_game::Mode;
using matrix_game::ModelShape;
using matrix_game::Spec;

constexpr const char* kActionsKey = "action_config";
constexpr const char* kClipFile = "models_clip_open-clip-xlm-roberta-large-vit-huge-14.pth";
constexpr const char* kTeacher =
    "is Matrix-Game's base model, which is not causal; give one of the distilled models' folders";

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

class MatrixGame final : public Architecture {
 public:
  MatrixGame(Spec spec, ModelShape described)
      : spec_(std::move(spec)), described_(std::move(described)) {}

  std::string describe() const override {
    const Mode* mode = matrix_game::mode_with(spec_.keys);
    return fmt::format(
        "matrix-game 2.0, {}, {}, window {}",
        mode != nullptr ? std::string(mode->name) : fmt::format("{} keys", spec_.keys),
        describe_frames(spec_), spec_.local_attn_size);
  }

  SpecEntries entries() const override {
    SpecEntries entries = wan_entries(spec_);
    entries.emplace_back(kActionsKey, fmt::format("{{keyboard_dim_in: {}, enable_mouse: {}}}",
                                                  spec_.keys, spec_.has_mouse));
    return entries;
  }

  int button_count() const override { return kMaxButtons; }

  void check_window(int window) const override {
    if (window >= matrix_game::kChunk && window <= kLongestWindow) return;
    throw InputError(fmt::format("--window {}: this model's window can be {} to {} latents", window,
                                 matrix_game::kChunk, kLongestWindow));
  }

  std::shared_ptr<const Architecture> with(const ModelChoices& choices) const override {
    Spec spec = spec_;
    apply_choices(choices, spec);
    return std::make_shared<MatrixGame>(spec, described_);
  }

  std::optional<fs::path> find_checkpoint(const Config& config) const override {
    return ModelFolders(config).find(*config.checkpoint);
  }

  std::string why_not_found(const Config& config) const override {
    return not_in_model_folders("the checkpoint", *config.checkpoint, config) +
           ", or its path with --weights";
  }

  std::vector<hub::File> borrowed_files(const Config& /*config*/) const override {
    return published_files({kClipFile, kWanVaeFile});
  }

  TensorMap read_weights(const fs::path& checkpoint, const Config& config,
                         WeightFiles& files) const override {
    TensorMap weights = files.read(checkpoint);
    if (!weights.contains("img_emb.proj.0.weight")) {
      refuse(files.paths.front(),
             "is not a DiT of Matrix-Game 2.0: it has no img_emb.proj.0.weight");
    }
    ModelFolders folders(config);
    folders.add_beside(files.paths.front());
    Companions companions(config, folders, files, weights);
    if (!companions.has(matrix_game::kClipPrefix)) {
      const fs::path path = companions.require("the image encoder", kClipFile);
      weights.merge(matrix_game::used_clip_tensors(files.read(path)));
      check_file(path, "the image encoder CLIP", [&] { matrix_game::check_clip(weights); });
    }
    companions.add_vae(true);
    companions.add_tiny_decoder(spec_.tiny_decoder);
    return weights;
  }

  TensorMap random_weights(const Config& /*config*/) const override {
    TensorMap weights = wan::formula_weights(matrix_game::made_up_layout(spec_, described_));
    weights.merge(wan::formula_weights(wan::vae_layout({})));
    weights.merge(wan::formula_weights(wan::tiny_decoder_layout({})));
    return weights;
  }

  TensorMap fingerprinted(TensorMap weights) const override {
    std::erase_if(weights, [&](const auto& entry) {
      return !spec_.tiny_decoder && entry.first.starts_with(wan::kTinyPrefix);
    });
    return weights;
  }

  std::shared_ptr<const Model> build(const TensorMap& weights, std::optional<int> window,
                                     std::vector<std::string>& /*warnings*/) const override {
    Spec spec = spec_;
    spec.local_attn_size = window.value_or(spec.local_attn_size);
    return matrix_game::build_model(spec, weights);
  }

 private:
  Spec spec_;
  ModelShape described_;  // only for random weights
};

// Each of these keys may be left out, or have the numbers that the published models have.
void check_fixed(const Node& section,
                 std::initializer_list<std::pair<const char*, std::vector<int>>> keys) {
  for (const auto& [key, wanted] : keys) {
    const Node* node = section.find(key);
    if (node == nullptr) continue;
    const auto same = [](const Node& item, int number) {
      return parse_number(item.text()) == number;
    };
    if (!std::ranges::equal(node->is_list() ? node->items() : std::span(node, 1), wanted, same))
      node->fail(fmt::format("only {} is supported", fmt::join(wanted, ", ")));
  }
}

// What config.json says. Sizes come from the tensors, so these matter only without them.
void read_description(const Node& root, Spec& spec, ModelShape& shape) {
  constexpr std::array<IntegerKey<wan::DitShape>, 4> kDitKeys = {
      {{"dim", &wan::DitShape::dim, 1, 16'384, false},
       {"ffn_dim", &wan::DitShape::ffn_dim, 1, 65'536, false},
       {"freq_dim", &wan::DitShape::freq_dim, 2, 4096, false},
       {"num_layers", &wan::DitShape::num_layers, 1, 256, false}}};
  constexpr std::array<IntegerKey<ModelShape>, 3> kActionKeys = {
      {{"keyboard_hidden_dim", &ModelShape::keyboard_width, 1, 16'384, false},
       {"mouse_hidden_dim", &ModelShape::mouse_width, 1, 16'384, false},
       {"hidden_size", &ModelShape::key_embedding, 1, 1024, false}}};
  const Node& actions = root.at(kActionsKey);
  spec = matrix_game::default_spec(static_cast<int>(actions.at("keyboard_dim_in").integer(1, 64)));
  if (const Node* node = actions.find("enable_mouse")) spec.has_mouse = node->boolean();
  if (const Node* node = root.find("local_attn_size")) {
    if (node->integer(-1, kLongestWindow) == -1) refuse(root.place(), kTeacher);
    spec.local_attn_size = static_cast<int>(node->integer(matrix_game::kChunk, kLongestWindow));
  }
  read_integers(root, kDitKeys, shape.dit);
  read_integers(actions, kActionKeys, shape);
  if (const Node* blocks = actions.find("blocks")) {
    shape.action_blocks.clear();
    for (const Node& block : blocks->items())
      shape.action_blocks.push_back(static_cast<int>(block.integer(0, 255)));
  }
  std::erase_if(shape.action_blocks, [&](int block) { return block >= shape.dit.num_layers; });

  check_fixed(root, {{"in_dim", {matrix_game::kInputChannels}},
                     {"out_dim", {wan::kLatentChannels}},
                     {"sink_size", {0}}});
  if (root.find("dim") != nullptr)
    check_fixed(root, {{"num_heads", {shape.dit.dim / wan::kHeadSize}}});
  if (actions.find("keyboard_hidden_dim") != nullptr)
    check_fixed(actions, {{"heads_num", {shape.keyboard_width / matrix_game::kActionHeadSize}}});
  check_fixed(actions, {{"mouse_dim_in", {2}},
                        {"windows_size", {3}},
                        {"vae_time_compression_ratio", {4}},
                        {"patch_size", {1, 2, 2}},
                        {"rope_theta", {256}},
                        {"rope_dim_list", {8, 28, 28}},
                        {"mouse_qk_dim_list", {8, 28, 28}}});
  for (const auto& [key, wanted] :
       {std::pair("enable_keyboard", true), {"qk_norm", true}, {"qkv_bias", false}}) {
    const Node* node = actions.find(key);
    if (node != nullptr && node->boolean() != wanted)
      node->fail(fmt::format("only {} is supported", wanted));
  }
}

std::optional<Node> description_in(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  if (!is_there(path)) return std::nullopt;
  return parse_json(read_text(path, kMaxYamlBytes), path.string());
}

const Mode* mode_named(const Node& root) {
  const Node* name = root.find("mode");
  if (name == nullptr || !name->is_scalar()) return nullptr;
  const auto* found = std::ranges::find(kModes, folded_key(name->text()), &Mode::name);
  return found == kModes.end() ? nullptr : found;
}

// The one whose checkpoint is in the folder, or else in the subfolder that it is published in.
const Mode* mode_in(const fs::path& folder, bool in_subfolder) {
  const auto* found = std::ranges::find_if(kModes, [&](const Mode& mode) {
    return is_there(folder / (in_subfolder ? mode.folder : "") / mode.checkpoint);
  });
  return found == kModes.end() ? nullptr : found;
}

bool recognises(const fs::path& path, const Node& root) {
  if (root.is_map()) return root.find(kActionsKey) != nullptr || mode_named(root) != nullptr;
  if (mode_in(path, false) != nullptr || mode_in(path, true) != nullptr) return true;
  const std::optional<Node> description = description_in(path);
  return description && description->is_map() && description->find(kActionsKey) != nullptr;
}

// The YAML names the folder of the project's own config.json, relative to the project's root.
std::optional<Node> description_named_by(const Node& root, const fs::path& config) {
  const Node* model = root.find("model_kwargs");
  const Node* folder = model == nullptr ? nullptr : model->find("model_config");
  for (fs::path above = fs::absolute(config); folder != nullptr && above.has_relative_path();) {
    above = above.parent_path();
    if (std::optional<Node> found = description_in(above / folder->text())) return found;
  }
  return std::nullopt;
}

// The published name; or, beside a config.json whose checkpoint has another, all of its folder.
std::optional<fs::path> default_checkpoint(const Spec& spec, const fs::path& config) {
  const Mode* mode = matrix_game::mode_with(spec.keys);
  fs::path folder = fs::absolute(config).lexically_normal().parent_path();
  if (config.extension() == ".json") {
    if (mode != nullptr && is_there(folder / mode->checkpoint)) return folder / mode->checkpoint;
    if (folder.filename() == "base_model") refuse(folder, kTeacher);
    std::error_code ignored;
    for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
      if (file.extension() == ".safetensors") return folder;
    }
  }
  if (mode == nullptr) return std::nullopt;
  return fs::path(mode->folder) / mode->checkpoint;
}

void read(const Node& root, Config& config) {
  const bool is_folder = root.is_null();
  const Mode* mode = is_folder ? mode_in(config.path, false) : mode_named(root);
  const std::optional<Node> description = is_folder ? description_in(config.path)
                                          : root.find(kActionsKey) != nullptr
                                              ? root
                                              : description_named_by(root, config.path);
  if (mode == nullptr && (!description || description->find(kActionsKey) == nullptr)) {
    refuse(config.path,
           fmt::format("may hold several models of Matrix-Game; give the folder of one, such as {}",
                       printable((config.path / mode_in(config.path, true)->folder).string())));
  }
  if (is_folder) config.path /= "config.json";

  Spec spec = matrix_game::default_spec(mode != nullptr ? mode->keys : 0);
  ModelShape shape;
  if (description) read_description(*description, spec, shape);
  if (!is_folder) {
    read_wan_keys(root, spec);
    check_fixed(root, {{"num_frame_per_block", {matrix_game::kChunk}}});
    if (spec.sink_size > 0 || spec.independent_first_frame ||
        !spec.denoising_step_list_first_chunk.empty())
      root.fail("Matrix-Game has no sinks, and its first chunk is like any other");
  }
  config.checkpoint = checkpoint_in(root);
  if (!config.checkpoint) config.checkpoint = default_checkpoint(spec, config.path);
  config.model = std::make_shared<MatrixGame>(spec, shape);
  config.sampling = {static_cast<int>(spec.denoising_step_list.size()), 1.0F, Commit::kClean};
  config.steps_key = kStepsKey;
  config.output.fps = 25;
}

}  // namespace

extern const Family kMatrixGameFamily = {recognises, read};

}  // namespace worldgen::io
