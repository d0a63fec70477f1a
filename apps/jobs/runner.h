#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "apps/jobs/episode_score.h"
#include "apps/jobs/job.h"
#include "apps/runtime/runtime.h"

namespace worldgen::apps {

struct JobResult {
  enum class Status { kDone, kFailed, kInterrupted };

  Status status = Status::kInterrupted;
  int64_t frames = 0;
  double seconds = 0;
  int64_t prompt_frames = 0;
  double prompt_seconds = 0;          // part of `seconds`
  std::exception_ptr error;           // if it failed
  bool kept_partial = false;          // its frames so far are in NAME.partial.EXT
  std::optional<EpisodeScore> score;  // of a model with a reward head

  double frames_per_second() const {
    return static_cast<double>(frames) / (seconds - prompt_seconds);
  }
};

std::string_view status_name(JobResult::Status status);

struct RunSettings {
  size_t slots = 1;  // worlds at once
  int output_threads = 1;
  bool keep_failed_frames = false;  // as partial files; an interrupted job's are always kept
  // With the number of frames dealt with so far, on the calling thread.
  std::function<void(int64_t frames)> on_step;
  // Likewise, with the number of frames read of the prompt that is being prefilled.
  std::function<void(int64_t frames)> on_prompt;
  // Once for each job that was started, when its files are closed. It is called from several
  // threads at once and must not throw.
  std::function<void(size_t job, const JobResult& result)> on_result;
};

// The one path from jobs to files, for a single render as for a batch. Jobs start in order, each as
// soon as a slot is free, until all are done or a signal is pending. A job's failure is its result;
// only a failure of the device, or a change to the weights, is thrown.
void run_jobs(Runtime& runtime, std::span<const Job> jobs, const RunSettings& settings);

}  // namespace worldgen::apps
