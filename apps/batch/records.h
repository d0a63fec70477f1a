#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "apps/jobs/job.h"

namespace worldgen::apps {

std::string digest_of(std::string_view text);  // 32 hex digits
// Of a file, or of a folder's pictures. Throws InputError.
std::string digest_of_input(const std::filesystem::path& path);

// Digests all that decides a job's bytes: model, number type, settings and the contents of inputs.
// Paths are left out, so a project folder may move.
class JobDigests {
 public:
  JobDigests(const HostModel& model, const std::string& dtype);

  std::string of(const Job& job);

 private:
  const std::string& input(const std::optional<std::filesystem::path>& path);
  const std::string& actions(const ActionSource& source);

  const HostModel& model_;
  std::string run_;
  std::map<std::filesystem::path, std::string> inputs_;
  std::map<const ActionSource*, std::string> actions_;
};

// A record says that files with these bytes came from these settings. That of DIR/NAME, a job's
// first output, is DIR/.worldgen/NAME.json. It is written last and checked against the files, so
// neither a crash nor a later edit can pass a file off as done.
bool is_recorded(const Job& job, const std::string& settings);
void write_record(const Job& job, const std::string& settings);

}  // namespace worldgen::apps
