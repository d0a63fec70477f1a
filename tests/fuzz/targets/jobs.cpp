#include "apps/batch/jobs_file.h"
#include "io/output/output.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/targets.h"

namespace worldgen::fuzz {
namespace {

struct SeenEnough {};

}  // namespace

// The files that the jobs name are never opened.
bool jobs(std::string_view input) {
  return accepts([&] {
    const apps::JobsFile file(MemoryFile(input).path());
    file.settings({});
    int seen = 0;
    try {
      file.for_each_job({}, [&](const apps::ListedJob& listed) {
        const apps::JobOptions& job = listed.options;
        for (const std::filesystem::path& path : job.outputs) {
          io::check_settings(
              {path, {4, 4, 3}, job.frames.value_or(1), {30, job.crf, job.scale.value_or(1)}});
        }
        if (++seen == 20) throw SeenEnough();
      });
    } catch (const SeenEnough&) {
      return;
    }
  });
}

}  // namespace worldgen::fuzz
