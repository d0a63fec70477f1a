#pragma once

#include <cstddef>
#include <string>

namespace worldgen::apps {

// One process's share of a jobs file.
struct Shard {
  int index = 0;
  int count = 1;
  int local_rank = 0;   // among the processes on this machine
  int local_count = 1;  // 1 unless the launcher says

  // In turn, so that neighbouring jobs, which tend to be alike in length, spread evenly.
  bool has(size_t job) const {
    return job % static_cast<size_t>(count) == static_cast<size_t>(index);
  }
};

// "I/N", or "auto" for what Slurm or an MPI launcher put in the environment. Throws InputError.
Shard parse_shard(const std::string& text);

}  // namespace worldgen::apps
