#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "apps/play/play.h"
#include "apps/play/start.h"
#include "apps/runtime/runtime.h"
#include "io/base/limits.h"
#include "io/output/output.h"

namespace worldgen::apps::play {

constexpr size_t kMaxUploadBytes = 16 * io::kMiB;
constexpr int64_t kMaxUploadPixels = int64_t{1} << 25;

// What all clients share. It does not change once the server runs.
struct Setup {
  // Loads the model. Throws InputError.
  explicit Setup(const PlayOptions& options);
  // Fills in what depends on the device. Throws InputError.
  void fit_to(Runtime& runtime, const PlayOptions& options);

  HostModel model;
  Start start;
  WorldSettings world;  // that each client starts with; a pilot watches even while switched off
  std::vector<io::KeyBinding> keys;
  Action idle;
  int max_steps = 0;                // so that one client's choice costs the others little
  io::Fit fit;                      // of uploads
  std::optional<std::string> text;  // that each client starts with, if the model takes text

  io::VideoSettings video;          // its rate is also that of play
  std::optional<int> jpeg_quality;  // of live pictures; PNG without one
  size_t record_bytes = 0;          // for each client
  size_t marks_bytes = 0;           // for all
  size_t players = 0;
  std::string device;
};

}  // namespace worldgen::apps::play
