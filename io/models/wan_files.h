#pragma once

// Finding and reading the published files of causal Wan and its relatives. Everything may throw
// InputError.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/models/wan/spec.h"
#include "io/models/family.h"

namespace worldgen::io {

constexpr const char* kWanVaeFile = "Wan2.1_VAE.pth";

// What a config says about its files, beside Config::checkpoint.
struct WanSources {
  bool use_ema = true;
  std::optional<std::filesystem::path> lora;
  std::optional<double> lora_alpha;
  std::optional<std::filesystem::path> training_start;  // that the checkpoint is taken in place of
};

bool is_training_start(const std::filesystem::path& checkpoint);

// The folders that files are looked for in. A path's leading folders are dropped if need be.
// A published file that is in none of them is taken from the hub's cache.
class ModelFolders {
 public:
  explicit ModelFolders(const Config& config);
  void add_beside(const std::filesystem::path& file);  // its folder, and the one above

  std::optional<std::filesystem::path> find(const std::filesystem::path& path) const;
  // The DiT's sizes by Wan's config.json, if that is there. It also checks what tensors do not
  // tell.
  std::optional<wan::DitShape> described_shape() const;

 private:
  std::vector<std::filesystem::path> folders_;
};

// "PATH is not in ...", and how to get it: a message.
std::string not_in_model_folders(std::string_view what, const std::filesystem::path& path,
                                 const Config& config);
// The listed files that these paths stand for.
std::vector<hub::File> published_files(const std::vector<std::filesystem::path>& paths);
std::vector<hub::File> wan_base_files();  // what every causal Wan needs of the base model

// Adds the files that go with a DiT to its weights, unless a conversion has put them there.
class Companions {
 public:
  Companions(const Config& config, const ModelFolders& folders, WeightFiles& files,
             TensorMap& weights)
      : config_(config), folders_(folders), files_(files), weights_(weights) {}

  void add_text_encoder();
  void add_tokenizer();
  // These two also add one that is not needed, so that a converted model has both decoders.
  void add_vae(bool needed);
  void add_tiny_decoder(bool needed);

  std::filesystem::path require(std::string_view what, const std::filesystem::path& name) const;
  bool has(std::string_view prefix) const;

 private:
  void add(const std::filesystem::path& path, std::string_view prefix);

  const Config& config_;
  const ModelFolders& folders_;
  WeightFiles& files_;
  TensorMap& weights_;
};

// Under the names of core/models/wan/weights.h, with the LoRA merged.
TensorMap read_wan_weights(const std::filesystem::path& checkpoint, const Config& config,
                           const WanSources& sources, bool tiny_decoder, WeightFiles& files);

Tensor tokenizer_tensor(std::string json);
// It must fit the text encoder. `source` names it in errors.
std::shared_ptr<const Tokenizer> read_tokenizer(const TensorMap& weights,
                                                const std::string& source);

}  // namespace worldgen::io
