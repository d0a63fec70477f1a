#pragma once

#include <filesystem>

#include "apps/runtime/options.h"

namespace worldgen::apps {

struct InspectOptions {
  std::filesystem::path file;
  ModelOptions model;
  std::optional<int> batch;  // these three are for the estimate of memory
  DeviceOptions formats;
  SamplingOptions sampling;
  bool json = false;
};

void run_inspect(const InspectOptions& options);

}  // namespace worldgen::apps
