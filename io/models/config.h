#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/program/model.h"

namespace worldgen::io {

class Architecture;
class Node;

// In the order of Commit.
constexpr std::array<std::string_view, 2> kCommitNames = {"last-step", "clean"};

// A setting that the file leaves out is empty.
struct SamplingSection {
  std::optional<int> steps;
  std::optional<float> guidance;  // `cfg`
  std::optional<Commit> commit;
};

struct OutputSection {
  std::optional<double> fps;
  std::optional<int> crf;
  std::optional<int> scale;
};

struct KeyBinding {
  std::string key;  // a browser's KeyboardEvent.code, such as "ArrowUp"
  Action action;
};

struct ActionsSection {
  int dim = 0;                     // of an action that is a vector, as the model's section says
  std::vector<std::string> names;  // by id
  std::vector<KeyBinding> keys;
  std::optional<Action> idle;  // when no key is held
  std::string default_script;  // LoadedModel::default_actions() has it parsed
};

struct PictureSize {
  int width = 0, height = 0;
};

// What a user may choose about a model, over its config.
struct ModelChoices {
  std::optional<PictureSize> size = {};
  std::optional<bool> tiny_decoder = {};
};

// In the order of `tiny_decoder`.
constexpr std::array<std::string_view, 2> kDecoderNames = {"full", "tiny"};
constexpr std::string_view kSizeForm =
    "a width and a height in pixels, such as 832x480, each from 16 to 4096";
std::optional<PictureSize> parse_size(std::string_view text);
std::string size_text(PictureSize size);

struct Config {
  std::filesystem::path path;
  std::shared_ptr<const Architecture> model;
  std::optional<std::filesystem::path> checkpoint;  // as written
  std::vector<std::filesystem::path> model_dirs;    // the user's, to look for its files in
  SamplingSection sampling;
  std::string_view steps_key;          // if the sampling is the model's own, the key that sets it
  std::vector<int64_t> text_switches;  // the latents at which later texts take over
  OutputSection output;
  ActionsSection actions;
  std::vector<std::string> warnings;  // whole lines, without "warning:"

  bool sampling_is_fixed() const { return !steps_key.empty(); }
};

// Both throw InputError. The second takes what the file holds.
Config read_config(const std::filesystem::path& path);
Config read_config(const std::filesystem::path& path, const Node& root);

// Throws InputError, by name, for a setting that is given though the sampling is fixed.
void check_sampling_options(const Config& config, const SamplingSection& options);

// YAML that read_config() reads back as the same settings.
std::string config_text(const Config& config);

// One line, such as "dit, 32x32x3, patch 4, width 192, 6 heads, 6 blocks, window 30".
std::string describe_model(const Config& config);

}  // namespace worldgen::io
