// toy-wm and the models of our trainer, whose configs have a `model:` section.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <limits>

#include "core/base/error.h"
#include "core/models/toy_wm/model.h"
#include "core/models/toy_wm/random_weights.h"
#include "io/models/family.h"

namespace worldgen::io {
namespace {

namespace fs = std::filesystem;
using toy_wm::Spec;

// In the order of their enums.
constexpr std::array<std::string_view, 2> kGenerations = {"dit", "dit_dforce"};
constexpr std::array<std::string_view, 5> kRopeTypes = {"rope", "learn", "vid", "neox", "alibi"};
constexpr std::array<std::string_view, 2> kStems = {"conv", "linear"};
constexpr std::array<std::string_view, 2> kBlocks = {"serial", "parallel"};
constexpr std::array<std::string_view, 2> kPredictions = {"velocity", "frame"};
constexpr std::array<std::string_view, 2> kMasks = {"open", "causal"};

constexpr std::array<IntegerKey<Spec>, 9> kSizeKeys = {{
    {"width", &Spec::width},
    {"height", &Spec::height},
    {.name = "in_channels", .field = &Spec::in_channels, .required = false},
    {"patch_size", &Spec::patch_size},
    {"d_model", &Spec::d_model},
    {"n_heads", &Spec::n_heads},
    {"n_blocks", &Spec::n_blocks},
    {"n_window", &Spec::n_window},
    {.name = "T", .field = &Spec::time_steps, .required = false},
}};

using Words = std::span<const std::string_view>;

// Calls visit(key, field) for each of our own options, with its words if it is a choice.
template <typename AnySpec, typename Visit>
void for_each_option(AnySpec& spec, const Visit& visit) {
  visit("rope_dim", spec.rope_dim);
  visit("stem", spec.stem, kStems);
  visit("block", spec.block, kBlocks);
  visit("prediction", spec.prediction, kPredictions);
  visit("scale_logits", spec.scale_logits);
  visit("sink_frames", spec.sink_frames);
  visit("prefix_frames", spec.prefix_frames);
  visit("retention_layers", spec.retention_layers);
  visit("retention_mask", spec.retention_mask, kMasks);
  visit("action_dim", spec.action_dim);
  visit("reward_head", spec.reward_head);
}

void read_option(const Node& node, bool& field) { field = node.boolean(); }

void read_option(const Node& node, int& field) {
  field = static_cast<int>(node.integer(0, std::numeric_limits<int>::max()));
}

void read_option(const Node& node, std::vector<int>& field) {
  for (const Node& item : node.items()) read_option(item, field.emplace_back());
  std::ranges::sort(field);
}

template <typename Choice>
void read_option(const Node& node, Choice& field, Words words) {
  field = static_cast<Choice>(node.choice(words));
}

std::string option_text(bool field) { return field ? "true" : "false"; }
std::string option_text(int field) { return std::to_string(field); }
std::string option_text(const std::vector<int>& field) {
  return fmt::format("[{}]", fmt::join(field, ", "));
}

template <typename Choice>
std::string option_text(Choice field, Words words) {
  return std::string(words[static_cast<size_t>(field)]);
}

// Only the options in use, so that a model without them keeps its fingerprint.
SpecEntries option_entries(const Spec& spec) {
  SpecEntries entries;
  for_each_option(spec,
                  [&]<typename Field>(const char* key, const Field& field, const auto&... words) {
                    if (field != Field{}) entries.emplace_back(key, option_text(field, words...));
                  });
  return entries;
}

class ToyWm final : public Architecture {
 public:
  explicit ToyWm(Spec spec) : spec_(std::move(spec)) {}

  std::string describe() const override {
    std::string text = fmt::format(
        "{}, {}x{}x{}, patch {}, width {}, {} heads, {} blocks, window {}",
        option_text(spec_.generation, kGenerations), spec_.width, spec_.height, spec_.in_channels,
        spec_.patch_size, spec_.d_model, spec_.n_heads, spec_.n_blocks, spec_.n_window);
    for (const auto& [key, value] : option_entries(spec_))
      text += fmt::format(", {} {}", key, value);
    return text;
  }

  SpecEntries entries() const override {
    SpecEntries all = {{"model_id", option_text(spec_.generation, kGenerations)}};
    add_integers(all, kSizeKeys, spec_);
    all.emplace_back("C", fmt::format("{:.17g}", spec_.rope_base));
    all.emplace_back("rope_type", option_text(spec_.rope_type, kRopeTypes));
    all.emplace_back("ln_first", option_text(spec_.ln_first));
    std::ranges::move(option_entries(spec_), std::back_inserter(all));
    return all;
  }

  std::string section() const override { return "model"; }

  void check_window(int window) const override {
    if (window > spec_.sink_frames && window <= spec_.n_window) return;
    throw InputError(fmt::format("--window {}: this model's window can be {} to {}", window,
                                 spec_.sink_frames + 1, spec_.n_window));
  }

  TensorMap read_weights(const fs::path& checkpoint, const Config& /*config*/,
                         WeightFiles& files) const override {
    return toy_wm::without_unused_tensors(files.read(checkpoint));
  }

  TensorMap random_weights(const Config& config) const override {
    return toy_wm::random_weights(spec_, 0, static_cast<int>(config.actions.names.size()));
  }

  std::shared_ptr<const Model> build(const TensorMap& weights, std::optional<int> window,
                                     std::vector<std::string>& /*warnings*/) const override {
    return toy_wm::build_model(spec_, weights, window);
  }

 private:
  Spec spec_;
};

bool recognises(const fs::path& /*path*/, const Node& root) {
  return root.find("model") != nullptr;
}

void read(const Node& root, Config& config) {
  const Node& section = root.at("model");
  warn_of_unknown(root, config.warnings,
                  {"model", "sampling", "output", "actions", "train", "wandb"});
  if (const Node* node = section.find("bidirectional"); node != nullptr && node->boolean()) {
    node->fail("such a model was not trained to be causal, so it cannot generate frame by frame");
  }
  Spec spec;
  read_option(section.at("model_id"), spec.generation, kGenerations);
  read_integers(section, kSizeKeys, spec);
  if (const Node* node = section.find("C")) spec.rope_base = node->number(0, 1e18);
  if (const Node* node = section.find("rope_type")) read_option(*node, spec.rope_type, kRopeTypes);
  if (const Node* node = section.find("ln_first")) spec.ln_first = node->boolean();
  std::vector<std::string_view> known = {"model_id",      "C",          "rope_type", "ln_first",
                                         "bidirectional", "checkpoint", "nocompile", "use_flex"};
  for (const auto& key : kSizeKeys) known.push_back(key.name);
  for_each_option(spec, [&](const char* key, auto& field, const auto&... words) {
    known.emplace_back(key);
    if (const Node* node = section.find(key)) read_option(*node, field, words...);
  });
  validate_at(section, spec);
  warn_of_unknown(section, config.warnings, known);
  config.model = std::make_shared<ToyWm>(spec);
  config.actions.dim = spec.action_dim;
  config.checkpoint = checkpoint_in(section);
  read_sampling(root, config);
}

}  // namespace

extern const Family kToyWmFamily = {recognises, read};

}  // namespace worldgen::io
