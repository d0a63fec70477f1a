#include "io/input/model_section.h"

#include <fmt/format.h>

#include <array>
#include <limits>

#include "core/error.h"
#include "io/input/config.h"
#include "io/input/waypoint_section.h"

namespace worldgen::io {
namespace {

using toy_wm::Spec;

// In the order of their enums.
constexpr std::array<std::string_view, 2> kGenerations = {"dit", "dit_dforce"};
constexpr std::array<std::string_view, 3> kRopeTypes = {"rope", "learn", "vid"};

struct SizeKey {
  std::string_view name;
  int Spec::*field;
  bool required;
};

constexpr std::array<SizeKey, 9> kSizeKeys = {{
    {"width", &Spec::width, true},
    {"height", &Spec::height, true},
    {"in_channels", &Spec::in_channels, false},
    {"patch_size", &Spec::patch_size, true},
    {"d_model", &Spec::d_model, true},
    {"n_heads", &Spec::n_heads, true},
    {"n_blocks", &Spec::n_blocks, true},
    {"n_window", &Spec::n_window, true},
    {"T", &Spec::time_steps, false},
}};

}  // namespace

ModelSection read_model_section(const Node& section, std::vector<std::string>& warnings) {
  if (const Node* node = section.find("bidirectional"); node != nullptr && node->boolean()) {
    node->fail("such a model was not trained to be causal, so it cannot generate frame by frame");
  }
  Spec spec;
  spec.generation = static_cast<toy_wm::Generation>(section.at("model_id").choice(kGenerations));
  std::vector<std::string_view> known = {"model_id",      "C",          "rope_type", "ln_first",
                                         "bidirectional", "checkpoint", "nocompile", "use_flex"};
  for (const SizeKey& key : kSizeKeys) {
    known.push_back(key.name);
    if (const Node* node = key.required ? &section.at(key.name) : section.find(key.name)) {
      spec.*key.field = static_cast<int>(node->integer(1, std::numeric_limits<int>::max()));
    }
  }
  if (const Node* node = section.find("C")) spec.rope_base = node->number(0, 1e18);
  if (const Node* node = section.find("rope_type")) {
    spec.rope_type = static_cast<toy_wm::RopeType>(node->choice(kRopeTypes));
  }
  if (const Node* node = section.find("ln_first")) spec.ln_first = node->boolean();
  try {
    toy_wm::validate(spec);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", section.place(), error.what()));
  }
  for (std::string& warning : section.unknown_keys(known)) warnings.push_back(std::move(warning));
  return {spec};
}

std::vector<std::pair<std::string, std::string>> model_entries(const ModelSection& section) {
  if (const auto* other = std::get_if<waypoint::Spec>(&section.spec)) return spec_entries(*other);
  const auto& spec = std::get<Spec>(section.spec);
  std::vector<std::pair<std::string, std::string>> entries;
  entries.emplace_back("model_id", kGenerations.at(static_cast<size_t>(spec.generation)));
  for (const SizeKey& key : kSizeKeys)
    entries.emplace_back(key.name, std::to_string(spec.*key.field));
  entries.emplace_back("C", fmt::format("{:.17g}", spec.rope_base));
  entries.emplace_back("rope_type", kRopeTypes.at(static_cast<size_t>(spec.rope_type)));
  entries.emplace_back("ln_first", spec.ln_first ? "true" : "false");
  return entries;
}

std::string describe_model(const Config& config) {
  if (const auto* other = std::get_if<waypoint::Spec>(&config.model->spec))
    return describe_spec(*other);
  const auto& spec = std::get<Spec>(config.model->spec);
  return fmt::format("{}, {}x{}x{}, patch {}, width {}, {} heads, {} blocks, window {}",
                     kGenerations.at(static_cast<size_t>(spec.generation)), spec.width, spec.height,
                     spec.in_channels, spec.patch_size, spec.d_model, spec.n_heads, spec.n_blocks,
                     spec.n_window);
}

}  // namespace worldgen::io
