#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "apps/runtime/option_table.h"
#include "apps/terminal/console.h"

namespace worldgen::apps {

// Which clips are taken from the footage. All of these count frames, but `most`.
struct ClipOptions {
  int context = 3, horizon = 8;
  std::optional<int> stride;  // default: a clip's length
  std::optional<int> most;

  int length() const { return context + horizon; }
};

struct EvalOptions {
  std::vector<std::filesystem::path> data;
  std::vector<std::filesystem::path> configs, weights;
  std::optional<std::filesystem::path> reference;
  ModelOptions model;  // what all of the models share
  WorldOptions world;
  DeviceOptions device;
  ClipOptions clips;
  std::optional<io::Fit> fit;
  std::optional<std::string> text;
  std::optional<int> batch;
  std::optional<std::filesystem::path> plot, strip;
  ConsoleOptions console;
};

OptionTable<EvalOptions> eval_options();
OptionTable<EvalOptions> eval_model_options();

void run_eval(const EvalOptions& options);

}  // namespace worldgen::apps
