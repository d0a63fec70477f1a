#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/jobs/job_options.h"
#include "apps/terminal/console.h"

namespace worldgen::apps {

struct PlayOptions {
  ModelOptions model;
  DeviceOptions device;
  JobOptions job;  // what every client starts with, and their videos' settings
  ConsoleOptions console;
  std::string host = "127.0.0.1";
  int port = 8470;
  std::vector<std::string> allowed_hosts;
  std::string base_path;  // such as "/worldgen", or empty
  std::optional<int> players;
  std::string encoding = "auto";
  int quality = 80;
  int record_mib = 256;
  std::optional<int> marks_mib;
};

OptionTable<PlayOptions> server_options();

void run_play(const PlayOptions& options);

}  // namespace worldgen::apps
