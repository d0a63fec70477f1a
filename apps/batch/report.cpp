#include "apps/batch/report.h"

#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "apps/terminal/console.h"
#include "core/base/error.h"

namespace worldgen::apps {
namespace {

Json line_of(size_t index, const PlannedJob& planned, std::string_view status) {
  const Job& job = planned.job;
  Json line = {{"job", index},
               {"status", status},
               {"place", job.place},
               {"outputs", job.output_names()},
               {"seed", job.world.seed}};
  if (const Json values = planned.point.values(); !values.is_null()) line["matrix"] = values;
  return line;
}

// Empties the file only once it is ours. A pipe or a terminal may be shared.
bool start_afresh(const std::filesystem::path& path, int descriptor) {
  struct stat status {};
  if (::fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) return true;
  if (::flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError(
        fmt::format("{}: another worldgen is writing this report; name another with --report FILE",
                    path.string()));
  }
  return ::ftruncate(descriptor, 0) == 0;
}

}  // namespace

Report::Report(std::filesystem::path path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "ae"), std::fclose) {
  if (file_ && start_afresh(path_, fileno(file_.get()))) return;
  if (errno == ENOSPC || errno == EDQUOT) io::throw_file_error(path_, "create");
  const std::string reason = std::generic_category().message(errno);
  throw InputError(fmt::format("{}: cannot write the report: {}; name another with --report FILE",
                               path_.string(), reason));
}

void Report::add(size_t index, const PlannedJob& planned, const JobResult& result) {
  Json line = line_of(index, planned, status_name(result.status));
  line.update({{"frames", result.frames}, {"seconds", result.seconds}});
  if (result.score) line.update(result.score->json());
  if (result.error) {
    line["error"] = message_of(result.error);
    print_error(
        fmt::format("{}: job {} failed: {}", planned.job.place, index, message_of(result.error)));
  }
  write(line);
}

void Report::add(size_t index, const PlannedJob& planned, const std::string& status) {
  write(line_of(index, planned, status));
}

void Report::check_written() const {
  if (write_error_ == 0) return;
  errno = write_error_;
  io::throw_file_error(path_, "write");
}

void Report::write(const Json& line) {
  const std::lock_guard lock(mutex_);
  ++counts_[line["status"]];
  frames_ += line.value("frames", int64_t{0});
  if (write_error_ != 0) return;
  const std::string text = json_line(line) + '\n';
  if (std::fputs(text.c_str(), file_.get()) < 0 || std::fflush(file_.get()) != 0)
    write_error_ = errno;
}

}  // namespace worldgen::apps
