#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "apps/batch/grid_layout.h"

namespace worldgen::apps {

// All that decides a grid's bytes, but for its jobs' own settings. Throws InputError.
std::string settings_of(const GridPlan& plan);

// All jobs side by side in one video. Jobs do not run at the same time, so their pixels wait in a
// hidden file beside it. A tile that ends early holds its last frame.
class Grid {
 public:
  // Reads the true footage, and throws InputError if it is damaged. The plan must outlive it.
  explicit Grid(const GridPlan& plan);

  // A source's next frame, from any thread.
  void append(size_t source, FrameShape shape, std::span<const uint8_t> pixels);
  // After all jobs have ended. Returns false, having written nothing, if a signal stopped it.
  bool write(io::Ending ending);

 private:
  struct Source {
    uint64_t offset = 0;  // in the spool
    int64_t frames = 0;   // so far
  };

  void read_truth(size_t source, const TrueFootage& truth);
  std::vector<uint8_t> background() const;
  void draw(const GridPlan::Tile& tile, int64_t frame, std::span<uint8_t> picture) const;

  const GridPlan& plan_;
  const io::OutputSpec& output_;
  std::vector<Source> sources_;
  io::AtomicFile spool_;  // never committed
  std::mutex mutex_;
};

}  // namespace worldgen::apps
