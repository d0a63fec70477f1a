// Causal Wan, whose config is the YAML of its original project. That has dozens of keys for
// training too, so unknown ones are passed over without a word.

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/split.hpp>

#include "core/base/error.h"
#include "core/models/wan/model.h"
#include "core/models/wan/weights.h"
#include "io/base/text.h"
#include "io/models/wan_files.h"
#include "io/models/wan_keys.h"

namespace worldgen::io {
namespace {

namespace fs = std::filesystem;
using wan::Spec;

constexpr int64_t kLatestSwitch = 1'000'000'000;

class Wan final : public Architecture {
 public:
  Wan(Spec spec, WanSources sources) : spec_(std::move(spec)), sources_(std::move(sources)) {}

  std::string describe() const override {
    return fmt::format("causal wan, {}, chunks of {}, window {}{}", describe_frames(spec_),
                       spec_.num_frame_per_block, spec_.local_attn_size,
                       spec_.sink_size == 0
                           ? ""
                           : fmt::format(" with {} sinks at {} positions", spec_.sink_size,
                                         spec_.use_infinite_attention ? "relative" : "absolute"));
  }

  SpecEntries entries() const override { return wan_entries(spec_); }

  void check_window(int window) const override {
    const int least = spec_.sink_size + spec_.num_frame_per_block;
    if (window >= least && window <= spec_.local_attn_size) return;
    throw InputError(fmt::format("--window {}: this model's window can be {} to {} latents", window,
                                 least, spec_.local_attn_size));
  }

  std::shared_ptr<const Architecture> with(const ModelChoices& choices) const override {
    Spec spec = spec_;
    apply_choices(choices, spec);
    return std::make_shared<Wan>(spec, sources_);
  }

  std::optional<fs::path> find_checkpoint(const Config& config) const override {
    return is_training_start(*config.checkpoint) ? std::nullopt
                                                 : ModelFolders(config).find(*config.checkpoint);
  }

  std::string why_not_found(const Config& config) const override {
    std::string missing = not_in_model_folders("the checkpoint", *config.checkpoint, config) +
                          ", or its path with --weights";
    if (!sources_.training_start) return missing;
    return fmt::format(
        "its generator_ckpt, {}, is where training starts, and not a distilled model; {}",
        printable(sources_.training_start->string()),
        is_training_start(*config.checkpoint) ? "give one with --weights" : missing);
  }

  std::vector<hub::File> borrowed_files(const Config& /*config*/) const override {
    return wan_base_files();
  }

  TensorMap read_weights(const fs::path& checkpoint, const Config& config,
                         WeightFiles& files) const override {
    return read_wan_weights(checkpoint, config, sources_, spec_.tiny_decoder, files);
  }

  TensorMap random_weights(const Config& config) const override {
    TensorMap weights =
        wan::formula_weights(ModelFolders(config).described_shape().value_or(wan::DitShape()));
    weights.emplace(wan::kTokenizerName,
                    tokenizer_tensor(R"({"added_tokens": [], "model": {"unk_id": 2, "vocab":
        [["<pad>", 0], ["</s>", 0], ["<unk>", 0], ["\u2581", -1], ["a", -2], ["e", -2], ["o", -2], ["t", -2]]}})"));
    return weights;
  }

  TensorMap fingerprinted(TensorMap weights) const override {
    const std::string_view unused = spec_.tiny_decoder ? wan::kVaePrefix : wan::kTinyPrefix;
    std::erase_if(weights, [&](const auto& entry) { return entry.first.starts_with(unused); });
    return weights;
  }

  std::shared_ptr<const Tokenizer> tokenizer(const TensorMap& weights) const override {
    return read_tokenizer(weights, "its tokenizer");
  }

  std::shared_ptr<const Model> build(const TensorMap& weights, std::optional<int> window,
                                     std::vector<std::string>& /*warnings*/) const override {
    Spec spec = spec_;
    spec.local_attn_size = window.value_or(spec.local_attn_size);
    return wan::build_model(spec, weights);
  }

 private:
  Spec spec_;
  WanSources sources_;
};

// One number, a list, or a string of numbers between commas.
std::vector<int64_t> read_switches(const Node& node) {
  std::vector<int64_t> latents;
  for (const Node& item : node.is_list() ? node.items() : std::span(&node, 1)) {
    std::vector<std::string> words;
    for (const std::string& word :
         boost::split(words, item.text(), [](char letter) { return letter == ','; })) {
      if (trim(word).empty()) continue;
      const int64_t latent = parse_integer(trim(word)).value_or(-1);
      if (latent < (latents.empty() ? 0 : latents.back()) || latent > kLatestSwitch) {
        item.fail("expected rising numbers of latents, such as 40, 80; found " +
                  quote(item.text()));
      }
      latents.push_back(latent);
    }
  }
  return latents;
}

std::optional<fs::path> path_at(const Node& root, const char* key) {
  const Node* node = root.find(key);
  if (node == nullptr || node->text().empty()) return std::nullopt;
  return with_home(node->text());
}

// The published checkpoint that a training config leads to, or else the start itself.
fs::path distilled_from(fs::path start, const Node& root, const Spec& spec) {
  if (spec.sink_size > 0) return start;
  if (start.stem() == "ode_init") {
    const Node* loss = root.find("distribution_loss");
    return start.replace_filename(
        fmt::format("self_forcing_{}.pt", loss == nullptr ? "dmd" : loss->text()));
  }
  if (spec.denoising_step_list_first_chunk.empty())
    return start.replace_filename("causal_forcing.pt");
  return fmt::format("checkpoints/causal-forcing++/{}wise-{}step.pt",
                     spec.num_frame_per_block == 1 ? "frame" : "chunk",
                     spec.denoising_step_list.size());
}

bool recognises(const fs::path& /*path*/, const Node& root) {
  const Node* name = root.find("_class_name");
  return std::ranges::any_of(std::array{kStepsKey, "num_frame_per_block", "generator_ckpt"},
                             [&](const char* key) { return root.find(key) != nullptr; }) ||
         (name != nullptr && name->is_scalar() && name->text().ends_with("WanModel"));
}

void read(const Node& root, Config& config) {
  if (root.find("_class_name") != nullptr && root.find(kStepsKey) == nullptr) {
    refuse(config.path,
           "describes Wan's base model, which is not causal. Give its folder as --model-dir, and "
           "as --config the "
           "YAML of a causal model, or one of self-forcing, causal-forcing and longlive");
  }
  Spec spec;
  read_wan_keys(root, spec);
  WanSources sources;
  if (const Node* node = root.find("use_ema")) sources.use_ema = node->boolean();
  if (const Node* adapter = root.find("adapter")) {
    sources.lora = path_at(root, "lora_ckpt").value_or("models/lora.pt");
    if (const Node* node = adapter->find("alpha")) sources.lora_alpha = node->number(0, 1e9);
  } else if (path_at(root, "lora_ckpt")) {
    config.warnings.push_back(root.at("lora_ckpt").place() +
                              ": lora_ckpt is not used, as there is no adapter section");
  }
  config.checkpoint = checkpoint_in(root);
  if (!config.checkpoint) config.checkpoint = path_at(root, "generator_ckpt");
  if (config.checkpoint && is_training_start(*config.checkpoint)) {
    sources.training_start =
        std::exchange(config.checkpoint, distilled_from(*config.checkpoint, root, spec));
  }
  if (const Node* node = root.find("switch_frame_indices"))
    config.text_switches = read_switches(*node);
  config.model = std::make_shared<Wan>(spec, sources);
  config.sampling = {static_cast<int>(spec.denoising_step_list.size()), 1.0F, Commit::kClean};
  config.steps_key = kStepsKey;
  config.output.fps = 16;
}

}  // namespace

extern const Family kWanFamily = {recognises, read};

}  // namespace worldgen::io
