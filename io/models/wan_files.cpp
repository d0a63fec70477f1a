#include "io/models/wan_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "core/base/error.h"
#include "core/models/wan/text_encoder.h"
#include "core/models/wan/vae.h"
#include "core/models/wan/weights.h"
#include "io/base/limits.h"
#include "io/base/text.h"
#include "io/hub/cache.h"
#include "io/models/lora.h"

namespace worldgen::io {
namespace {

namespace fs = std::filesystem;

// Where the original projects keep the base model. All its files but the DiT serve every size.
fs::path in_base_model(const char* name) { return fs::path("wan_models/Wan2.1-T2V-1.3B") / name; }

constexpr const char* kTextEncoderFile = "models_t5_umt5-xxl-enc-bf16.pth";
constexpr const char* kTokenizerFile = "google/umt5-xxl/tokenizer.json";

bool stands_for(const fs::path& path, const hub::File& file) {
  // Any project may have a model.pt.
  const bool is_common_name = fs::path(file.path).replace_extension().string().ends_with("model");
  return !is_common_name && ('/' + path.string()).ends_with('/' + file.path);
}

// What to pull for a file: the config's own model if that has it, and else the least that does.
std::string pull_name(const hub::File& file, const Config& config) {
  const auto has_it = [&](const hub::ListedModel& model) {
    return std::ranges::count(model.files, file.path, &hub::File::path) > 0;
  };
  const hub::ListedModel* own = hub::find_listed(config.path.stem().string());
  if (own != nullptr && has_it(*own)) return own->name;
  const std::vector<hub::ListedModel>& models = hub::listed_models();
  if (std::ranges::count_if(models, has_it) == 1) return std::ranges::find_if(models, has_it)->name;
  return fmt::format("{} --file {}", file.repository, file.path);
}

void check_description(const Node& root) {
  if (const Node* type = root.find("model_type"); type != nullptr && type->text() != "t2v") {
    type->fail(fmt::format("only t2v is supported, not {}", quote(type->text())));
  }
  if (const Node* rows = root.find("text_len")) rows->integer(wan::kTextRows, wan::kTextRows);
  const Node *width = root.find("dim"), *heads = root.find("num_heads");
  if (width != nullptr && heads != nullptr &&
      width->integer(1, 1 << 20) != wan::kHeadSize * heads->integer(1, 1 << 20)) {
    heads->fail(fmt::format("only heads of {} features are supported", wan::kHeadSize));
  }
}

}  // namespace

void Companions::add_text_encoder() {
  if (has(wan::kTextPrefix)) return;
  const fs::path path = require("the text encoder", in_base_model(kTextEncoderFile));
  add(path, wan::kTextPrefix);
  check_file(path, "Wan's text encoder", [&] { wan::check_text_encoder(weights_); });
}

void Companions::add_tokenizer() {
  if (has(wan::kTokenizerName)) return;
  const fs::path path = require("the tokenizer", in_base_model(kTokenizerFile));
  const MappedFile refuses_failed_downloads(path);
  weights_.emplace(wan::kTokenizerName, tokenizer_tensor(read_text(path, kMaxTokenizerBytes)));
  files_.paths.push_back(path);
  files_.tokenizer = read_tokenizer(weights_, path.string());
}

void Companions::add_vae(bool needed) {
  const fs::path name = in_base_model(kWanVaeFile);
  if (has(wan::kVaePrefix) || (!needed && !folders_.find(name))) return;
  const fs::path path = require("the VAE", name);
  add(path, wan::kVaePrefix);
  check_file(path, "the Wan 2.1 VAE", [&] { wan::check_vae(weights_); });
}

void Companions::add_tiny_decoder(bool needed) {
  if (has(wan::kTinyPrefix)) return;
  const fs::path name = "checkpoints/taew2_1.pth";
  std::optional<fs::path> path = folders_.find(name);
  if (!path) path = folders_.find("safetensors/taew2_1.safetensors");
  if (!path && !needed) return;
  if (!path) {
    refuse(config_.path,
           "the tiny decoder, taew2_1.pth, is not on the model hub; download it from "
           "https://github.com/madebyollin/taehv into the working directory, or give its folder "
           "with --model-dir");
  }
  TensorMap decoder;
  try {
    for (const auto& [key, tensor] : files_.read(*path)) {
      if (!key.starts_with("encoder."))
        decoder.emplace(std::string(wan::kTinyPrefix) + key, tensor);
    }
    check_file(*path, "the tiny decoder taew2_1",
               [&] { check_state_dict(wan::tiny_decoder_layout(decoder), decoder); });
  } catch (const InputError& error) {
    if (needed) throw;
    files_.warnings.emplace_back(error.what());
    return;
  }
  weights_.merge(decoder);
}

fs::path Companions::require(std::string_view what, const fs::path& name) const {
  if (const std::optional<fs::path> path = folders_.find(name)) return *path;
  refuse(config_.path, not_in_model_folders(what, name, config_));
}

bool Companions::has(std::string_view prefix) const {
  const auto first = weights_.lower_bound(prefix);
  return first != weights_.end() && first->first.starts_with(prefix);
}

void Companions::add(const fs::path& path, std::string_view prefix) {
  for (const auto& [name, tensor] : files_.read(path))
    weights_.emplace(std::string(prefix) + name, tensor);
}

bool is_training_start(const fs::path& checkpoint) {
  const std::string name = lower_case(checkpoint.stem().string());
  return name == "ode_init" || name == "causal_ode" || name == "causal_cd";
}

ModelFolders::ModelFolders(const Config& config) : folders_(config.model_dirs) {
  add_beside(config.path);
  folders_.emplace_back(".");
}

void ModelFolders::add_beside(const fs::path& file) {
  const fs::path folder = fs::absolute(file).lexically_normal().parent_path();
  folders_.insert(folders_.end(), {folder, folder.parent_path()});
}

// The longest match wins, as two models' files may differ only in their folders.
std::optional<fs::path> ModelFolders::find(const fs::path& path) const {
  for (auto first = path.begin(); first != path.end(); ++first) {
    fs::path rest;
    std::for_each(first, path.end(), [&](const fs::path& part) { rest /= part; });
    for (const fs::path& folder : folders_) {
      std::error_code ignored;
      if (fs::exists(folder / rest, ignored)) return (folder / rest).lexically_normal();
    }
  }
  for (const hub::File& file : hub::listed_files()) {
    if (!stands_for(path, file)) continue;
    if (auto cached = hub::find_cached(file)) return cached;
  }
  return std::nullopt;
}

std::optional<wan::DitShape> ModelFolders::described_shape() const {
  for (const fs::path& folder : folders_) {
    const fs::path path = folder / "config.json";
    Node root;
    try {
      std::error_code ignored;
      if (!fs::is_regular_file(path, ignored)) continue;
      root = parse_json(read_text(path, kMaxYamlBytes), path.string());
      if (!root.at("_class_name").text().ends_with("WanModel")) continue;
    } catch (const InputError&) {
      continue;  // many other things have a file of this name
    }
    check_description(root);
    wan::DitShape shape;
    constexpr std::array<IntegerKey<wan::DitShape>, 3> kKeys = {
        {{"dim", &wan::DitShape::dim, 1, 16'384, false},
         {"ffn_dim", &wan::DitShape::ffn_dim, 1, 65'536, false},
         {"num_layers", &wan::DitShape::num_layers, 1, 256, false}}};
    read_integers(root, kKeys, shape);
    return shape;
  }
  return std::nullopt;
}

std::string not_in_model_folders(std::string_view what, const fs::path& path,
                                 const Config& config) {
  const std::vector<hub::File> published = published_files({path});
  if (published.empty()) {
    return fmt::format(
        "{}, {}, is not beside the config, one folder up, or in the working directory; give its "
        "folder with --model-dir",
        what, printable(path.string()));
  }
  return fmt::format(
      "{}, {}, is not beside the config, one folder up, in the working directory or in the hub's "
      "cache; {}, or give its folder with --model-dir",
      what, published.front().path, hub::pull_advice(pull_name(published.front(), config)));
}

std::vector<hub::File> published_files(const std::vector<fs::path>& paths) {
  const std::vector<hub::File> listed = hub::listed_files();
  std::vector<hub::File> files;
  for (const fs::path& path : paths) {
    const auto found =
        std::ranges::find_if(listed, [&](const hub::File& file) { return stands_for(path, file); });
    if (found != listed.end()) files.push_back(*found);
  }
  return files;
}

std::vector<hub::File> wan_base_files() {
  return published_files({kTextEncoderFile, kTokenizerFile, kWanVaeFile});
}

TensorMap read_wan_weights(const fs::path& checkpoint, const Config& config,
                           const WanSources& sources, bool tiny_decoder, WeightFiles& files) {
  std::vector<std::string> keys = {"generator_ema", "generator"};
  if (!sources.use_ema) std::ranges::reverse(keys);
  TensorMap weights = files.read(checkpoint, keys);
  const fs::path main = files.paths.front();
  if (is_training_start(main)) {
    files.warnings.push_back(
        printable(main.string()) +
        ": is where training starts, not a distilled model, so its video will be blurred");
  }
  if (!weights.contains("patch_embedding.weight")) {
    refuse(
        main,
        fmt::format(
            "is not a Wan DiT under its original names: it has {}, and no patch_embedding.weight",
            weights.empty() ? "no tensors" : quote(weights.begin()->first)));
  }
  ModelFolders folders(config);
  folders.add_beside(main);
  folders.described_shape();
  Companions companions(config, folders, files, weights);
  const bool is_converted = companions.has(wan::kTextPrefix);
  std::optional<fs::path> lora;
  if (sources.lora && !is_converted) lora = companions.require("the LoRA", *sources.lora);
  companions.add_text_encoder();
  companions.add_tokenizer();
  companions.add_vae(!tiny_decoder);
  companions.add_tiny_decoder(tiny_decoder);
  if (lora) merge_lora(files.read(*lora, {"generator_lora"}), *lora, sources.lora_alpha, weights);
  return weights;
}

Tensor tokenizer_tensor(std::string json) {
  const auto owner = std::make_shared<const std::string>(std::move(json));
  return tensor_view(DType::kU8, {std::ssize(*owner)}, owner, owner->data());
}

std::shared_ptr<const Tokenizer> read_tokenizer(const TensorMap& weights,
                                                const std::string& source) {
  const std::span<const std::byte> bytes = weights.find(wan::kTokenizerName)->second.bytes();
  auto tokenizer = std::make_shared<const Tokenizer>(
      std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()), source);
  if (const int rows = wan::TextShape::of(weights).vocabulary; tokenizer->id_count() > rows) {
    refuse(source, fmt::format("has {} tokens, but the text encoder knows only {}",
                               tokenizer->id_count(), rows));
  }
  return tokenizer;
}

}  // namespace worldgen::io
