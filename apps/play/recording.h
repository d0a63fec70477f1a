#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "apps/play/frame_spool.h"
#include "apps/play/setup.h"
#include "io/output/still_codec.h"
#include "io/state/bundle.h"

namespace worldgen::apps::play {

// One client's run since its last reset, without what was rewound: a frame spool for the video, and
// a script for the bundle. It also encodes and hands on each picture. Use it from one thread.
class Recording {
 public:
  struct Outlet {
    std::function<void(uint32_t input, int64_t frame, const std::string& file)> show;
    std::function<void(const std::string& text)> notify;  // that a limit was reached
  };

  Recording(const Setup& setup, Outlet outlet);

  // Each of begin() and rewind() shows one picture, and add_step() one for each frame.
  void begin(uint64_t seed, const Picture& picture, const std::optional<std::string>& text,
             Sampling sampling);
  // Begins at the server's history, and then shows the frames that its state had left over.
  void resume(uint64_t seed, const std::optional<std::string>& text, Sampling sampling,
              std::span<const uint8_t> leftover);
  void add_step(const Action& action, uint32_t input, std::span<const uint8_t> pixels);
  void set_sampling(Sampling sampling);
  void set_text(const std::string& text);
  void mark() { mark_ = now_; }
  void rewind();
  void discard_spool() { spool_.drop_from(0); }

  const FrameSpool& spool() const { return spool_; }
  // Without the model's fingerprint, which is slow to compute.
  io::Bundle bundle() const;

 private:
  struct Moment {
    io::Bundle bundle;  // its script lacks the current run of actions
    std::string action;
    int64_t repeats = 0;
    size_t text_bytes = 0;
    bool bundle_is_full = false;
    int64_t frame = 0;
    std::string shown;
  };

  void add_frames(uint32_t input, std::span<const uint8_t> pixels, bool in_bundle);
  bool bundle_has_room();
  void record();

  const Setup& setup_;
  Outlet outlet_;
  io::StillEncoder encoder_;
  Moment now_;
  std::optional<Moment> mark_;
  FrameSpool spool_;
  bool spooling_ = false, told_of_loss_ = false;
};

}  // namespace worldgen::apps::play
