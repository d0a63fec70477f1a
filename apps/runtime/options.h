#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "io/models/config.h"

// What the user asked for, on the command line, in a jobs file or through the library. Empty means
// not given.
namespace worldgen::apps {

struct ModelOptions {
  std::optional<std::filesystem::path> config = {}, weights = {};
  std::optional<std::string> weights_key = {};
  std::vector<std::filesystem::path> model_dirs = {};
  io::ModelChoices choices = {};
  std::optional<int> window = {};
  bool random_weights = false;     // in place of the config's checkpoint
  bool random_if_unnamed = false;  // otherwise a config without a checkpoint is an error
};

struct QuantizeOptions {
  bool int4 = false;
  int group = 64;
};

struct DeviceOptions {
  std::optional<std::string> device, dtype;
  std::optional<int> threads;
  std::optional<std::string> attention = {};
};

using SamplingOptions = io::SamplingSection;

struct WorldOptions {
  std::optional<uint64_t> seed;
  SamplingOptions sampling;
  std::optional<std::filesystem::path> pilot;
  std::optional<float> temperature;
};

}  // namespace worldgen::apps
