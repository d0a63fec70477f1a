#pragma once

#include <string>
#include <vector>

#include "apps/terminal/console.h"

namespace worldgen::apps {

struct PullOptions {
  std::string name;                // of a listed model, or OWNER/REPO
  std::vector<std::string> files;  // of that repository, in place of the usual ones
  ConsoleOptions console;
};

void run_pull(const PullOptions& options);

}  // namespace worldgen::apps
