#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>

#include "apps/batch/plan.h"
#include "apps/jobs/runner.h"
#include "apps/terminal/json.h"

namespace worldgen::apps {

// What became of each job: a line of JSON as soon as it is known. Any thread may add.
class Report {
 public:
  // Throws InputError if the file cannot be made, or another process is writing it.
  explicit Report(std::filesystem::path path);

  // `index` counts the jobs of the whole file from 0.
  void add(size_t index, const PlannedJob& planned, const JobResult& result);
  void add(size_t index, const PlannedJob& planned,
           const std::string& status);  // "skipped" or "not_started"

  const std::filesystem::path& path() const { return path_; }
  // Once no thread is adding.
  int64_t count(const std::string& status) { return counts_[status]; }
  int64_t frames() const { return frames_; }
  // Throws std::runtime_error if a line could not be written.
  void check_written() const;

 private:
  void write(const Json& line);

  std::filesystem::path path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
  std::mutex mutex_;
  std::map<std::string, int64_t> counts_;
  int64_t frames_ = 0;
  int write_error_ = 0;  // errno
};

}  // namespace worldgen::apps
