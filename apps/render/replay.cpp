#include "apps/render/replay.h"

#include <fmt/format.h>

#include <memory>
#include <utility>

#include "apps/terminal/console.h"
#include "core/base/error.h"
#include "core/models/common/stored_layers.h"
#include "io/base/file.h"
#include "io/base/text.h"
#include "io/media/image.h"

namespace worldgen::apps {
namespace {

void refuse_rivals(const RenderOptions& options, bool takes_prompt, bool takes_state) {
  const JobOptions& job = options.job;
  for (const auto& [flag, given] : {std::pair("actions", job.actions.has_value()),
                                    {"actions-per", job.actions_per_frame.has_value()},
                                    {"pilot", job.world.pilot.has_value()},
                                    {"temperature", job.world.temperature.has_value()},
                                    {"seed", job.world.seed.has_value()},
                                    {"noise", job.noise.has_value()},
                                    {"prompt", job.prompt && !takes_prompt},
                                    {"text", !job.texts.empty()},
                                    {"switch-at", !job.switch_at.empty()},
                                    {"resume", job.resume && !takes_state},
                                    {"steps", job.world.sampling.steps.has_value()},
                                    {"cfg", job.world.sampling.guidance.has_value()},
                                    {"commit", job.world.sampling.commit.has_value()},
                                    {"window", options.model.window.has_value()}}) {
    if (!given) continue;
    throw InputError(fmt::format(
        "--{} cannot go with --replay, as the bundle decides the frames\n"
        "To go on differently, replay with --save-state FILE, and then use --resume FILE.",
        flag));
  }
}

std::string describe_difference(const io::Bundle& bundle, const HostModel& model) {
  const std::string ours = io::describe_model(model.config());
  if (bundle.model != ours) {
    return fmt::format("was played on another model ({}; this one is {})",
                       io::printable(bundle.model.substr(0, 200)), ours);
  }
  return fmt::format("was played with other weights or model options (fingerprint {}; {} '{}')",
                     io::quote(bundle.fingerprint),
                     summarize_int4(model.weights()).layers > 0 ? "these weights are int4, and have"
                                                                : "this one is",
                     model.fingerprint());
}

}  // namespace

Replay::Replay(const RenderOptions& flags) : path_(*flags.replay) {
  refuse_rivals(flags, true, true);  // those that no bundle takes
  bundle_ = io::read_bundle(path_);
  refuse_rivals(flags, bundle_.after_prompt, bundle_.after_state);
  if (bundle_.after_prompt && !flags.job.prompt)
    io::refuse(path_,
               "begins after a clip; give the --prompt and its options that worldgen play had");
  if (bundle_.after_state && !flags.job.resume)
    io::refuse(path_, "begins at a saved state; give the --resume that worldgen play had");
}

RenderOptions Replay::fill_in(RenderOptions flags) const {
  flags.model.window = bundle_.window;
  io::ModelChoices& choices = flags.model.choices;
  if (!choices.size) choices.size = bundle_.choices.size;
  if (!choices.tiny_decoder) choices.tiny_decoder = bundle_.choices.tiny_decoder;
  for (const auto& [frame, text] : bundle_.texts) {
    if (frame >= flags.job.frames.value_or(bundle_.frames)) break;
    if (!flags.job.texts.empty()) flags.job.switch_at.push_back(frame);
    flags.job.texts.push_back(text);
  }
  flags.job.world.seed = bundle_.seed;
  if (!flags.job.frames) flags.job.frames = bundle_.frames;
  if (!flags.job.fps) flags.job.fps = bundle_.fps;
  return flags;
}

void Replay::complete(Job& job, const HostModel& model) {
  if (bundle_.fingerprint != model.fingerprint()) {
    io::refuse(path_, describe_difference(bundle_, model) +
                          "\nGive the --config and --weights that worldgen play had.");
  }
  for (const io::SamplingChange& change : bundle_.sampling) model.model()->check(change.sampling);
  job.world.sampling = bundle_.sampling.front().sampling;
  job.sampling_changes = bundle_.sampling;
  job.world.commit_is_default = false;

  const std::string actions_name = path_.string() + ": actions.txt";
  job.actions = std::make_shared<ActionSource>(io::parse_actions(
      io::decode_text(bundle_.actions, actions_name), model.action_space(), actions_name));
  if (!bundle_.picture.empty()) {
    job.start_picture =
        io::decode_image(bundle_.picture, path_.string() + ": start.png", model.frame_shape());
  }
  job.tap = [this](std::span<const uint8_t> pixels) {
    if (frames_ == bundle_.frames) return;
    checksum_ = io::extend_checksum(checksum_, pixels);
    ++frames_;
  };
}

std::optional<bool> Replay::matches() const {
  if (frames_ < bundle_.frames) return std::nullopt;
  return checksum_ == bundle_.checksum;
}

void Replay::report(const std::string& device, const ConsoleOptions& console) const {
  if (!matches()) return;
  if (*matches()) return note(console, "the frames are those that were played, bit for bit");
  warn(fmt::format(
      "the frames differ from those that were played; only an unedited bundle, the same build and "
      "the same kind of device give the same bits\nPlayed on {}; rendered on {}.",
      io::printable(bundle_.device.substr(0, 200)), device));
}

}  // namespace worldgen::apps
