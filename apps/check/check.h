#pragma once

#include "apps/jobs/job_options.h"
#include "apps/terminal/console.h"

namespace worldgen::apps {

struct CheckOptions {
  ModelOptions model;
  DeviceOptions device;  // that is compared with the CPU; the first GPU by default
  JobOptions job;        // its length, seed, sampling, prompt and text
  std::optional<double> tolerance;
  ConsoleOptions console;
};

// Returns only if the comparison was made, and passed.
void run_check(const CheckOptions& options);

}  // namespace worldgen::apps
