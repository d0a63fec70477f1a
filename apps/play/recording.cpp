#include "apps/play/recording.h"

#include <fmt/format.h>

#include <stdexcept>
#include <utility>
#include <vector>

namespace worldgen::apps::play {
namespace {

constexpr size_t kMaxScriptBytes = 4 * io::kMiB;
constexpr size_t kMaxSamplingChanges = 1000;

std::string script_line(const std::string& action, int64_t repeats) {
  if (repeats == 0) return "";
  return repeats == 1 ? action + '\n' : fmt::format("{}*{}\n", action, repeats);
}

}  // namespace

Recording::Recording(const Setup& setup, Outlet outlet)
    : setup_(setup),
      outlet_(std::move(outlet)),
      encoder_(setup.model.frame_shape(), setup.jpeg_quality),
      spool_(setup.record_bytes) {}

void Recording::begin(uint64_t seed, const Picture& picture, const std::optional<std::string>& text,
                      Sampling sampling) {
  now_ = {};
  mark_.reset();
  discard_spool();
  spooling_ = setup_.record_bytes > 0;
  told_of_loss_ = false;
  now_.bundle.seed = seed;
  now_.bundle.sampling = {{0, sampling}};
  if (text) set_text(*text);
  if (picture) now_.bundle.picture = *picture;
  now_.shown = encoder_.encode(picture ? io::decode_still(*picture, setup_.model.frame_shape())
                                       : std::vector<uint8_t>(setup_.model.frame_shape().size()));
  outlet_.show(0, 0, now_.shown);
}

void Recording::resume(uint64_t seed, const std::optional<std::string>& text, Sampling sampling,
                       std::span<const uint8_t> leftover) {
  begin(seed, setup_.start.last_frame, text, sampling);
  now_.bundle.picture.clear();  // it is only shown
  now_.bundle.after_prompt = setup_.start.has_clip;
  now_.bundle.after_state = setup_.start.has_state;
  add_frames(0, leftover, true);
}

void Recording::add_step(const Action& action, uint32_t input, std::span<const uint8_t> pixels) {
  const bool in_bundle = bundle_has_room();
  if (in_bundle) {
    std::string text = io::action_text(action, setup_.model.action_space());
    if (text != now_.action) {
      now_.bundle.actions += script_line(now_.action, std::exchange(now_.repeats, 0));
      now_.action = std::move(text);
    }
    ++now_.repeats;
  }
  add_frames(input, pixels, in_bundle);
}

void Recording::add_frames(uint32_t input, std::span<const uint8_t> pixels, bool in_bundle) {
  for (size_t first = 0; first < pixels.size(); first += setup_.model.frame_shape().size()) {
    const std::span<const uint8_t> frame = pixels.subspan(first, setup_.model.frame_shape().size());
    now_.shown = encoder_.encode(frame);
    outlet_.show(input, now_.frame + 1, now_.shown);
    if (spooling_) record();
    ++now_.frame;
    if (!in_bundle) continue;
    now_.bundle.checksum = io::extend_checksum(now_.bundle.checksum, frame);
    ++now_.bundle.frames;
  }
}

void Recording::set_sampling(Sampling sampling) {
  if (bundle_has_room() && sampling != now_.bundle.sampling.back().sampling) {
    now_.bundle.sampling.push_back({now_.frame / setup_.model.frames_per_step(), sampling});
  }
}

void Recording::set_text(const std::string& text) {
  if (!bundle_has_room()) return;
  now_.bundle.texts.push_back({now_.frame, text});
  now_.text_bytes += text.size();
}

void Recording::rewind() {
  now_ = mark_.value();
  spool_.drop_from(now_.frame);
  outlet_.show(0, now_.frame, now_.shown);
}

io::Bundle Recording::bundle() const {
  io::Bundle bundle = now_.bundle;
  bundle.actions += script_line(now_.action, now_.repeats);
  bundle.model = io::describe_model(setup_.model.config());
  bundle.device = setup_.device;
  bundle.window = setup_.model.window();
  bundle.choices = setup_.model.choices();
  bundle.fps = setup_.video.fps;
  return bundle;
}

bool Recording::bundle_has_room() {
  if (now_.bundle_is_full) return false;
  if (now_.bundle.actions.size() + now_.text_bytes < kMaxScriptBytes &&
      now_.bundle.sampling.size() + now_.bundle.texts.size() <= kMaxSamplingChanges) {
    return true;
  }
  now_.bundle_is_full = true;
  outlet_.notify(
      fmt::format("The bundle is full ({} MiB of actions and texts, or {} changes of settings), "
                  "and ends at frame {}. "
                  "Reset starts a new one.",
                  kMaxScriptBytes / io::kMiB, kMaxSamplingChanges, now_.frame));
  return false;
}

void Recording::record() {
  try {
    if (!spool_.append(now_.frame, now_.shown) && !std::exchange(told_of_loss_, true)) {
      outlet_.notify(fmt::format(
          "The recording has reached {} MiB, so the video now loses its oldest frames. The bundle "
          "does not.",
          setup_.record_bytes / io::kMiB));
    }
  } catch (const std::runtime_error& error) {
    spooling_ = false;
    outlet_.notify(fmt::format("The video ends at frame {} ({}). The bundle goes on.", now_.frame,
                               error.what()));
  }
}

}  // namespace worldgen::apps::play
