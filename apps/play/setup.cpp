#include "apps/play/setup.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <utility>

#include "apps/jobs/job.h"
#include "apps/terminal/console.h"
#include "core/base/error.h"
#include "io/base/file.h"
#include "io/base/text.h"
#include "io/media/resize.h"

namespace worldgen::apps::play {
namespace {

constexpr int kUsualMaxSteps = 16;

bool is_small(FrameShape shape) { return shape.height * shape.width <= 128 * 128; }

std::optional<Action> action_named(const io::ActionSpace& space,
                                   std::initializer_list<std::string_view> names) {
  for (size_t id = 0; id < space.names.size(); ++id) {
    if (std::ranges::count(names, io::lower_case(space.names[id])) > 0) {
      return Action{static_cast<int32_t>(id)};
    }
  }
  return std::nullopt;
}

// The arrows take the first two numbers to their bounds, and WASD the next two.
std::vector<io::KeyBinding> vector_keys(const ActionRange& range, const Action& idle) {
  constexpr std::array<std::array<const char*, 2>, 4> kPairs = {
      {{"ArrowLeft", "ArrowRight"}, {"ArrowDown", "ArrowUp"}, {"KeyA", "KeyD"}, {"KeyS", "KeyW"}}};
  std::vector<io::KeyBinding> keys;
  for (size_t i = 0; i < std::min(range.low.size(), kPairs.size()); ++i) {
    for (const bool high : {false, true}) {
      std::vector<float> numbers = range.numbers(idle.controls);
      const float bound = high ? range.high[i] : range.low[i];
      if (std::exchange(numbers[i], bound) == bound) continue;
      keys.push_back({kPairs[i][high], {.controls = {.raw = RawReading(std::move(numbers))}}});
    }
  }
  return keys;
}

// For a config without keys, such as toy-wm's own: arrows where names suggest them, and digits.
std::vector<io::KeyBinding> default_keys(const io::ActionSpace& space, const Action& idle) {
  if (!space.range.empty()) return vector_keys(space.range, idle);
  std::vector<io::KeyBinding> keys;
  if (space.buttons > 0) return keys;
  for (const std::string direction : {"Up", "Down", "Left", "Right"}) {
    if (const auto action = action_named(space, {io::lower_case(direction)})) {
      keys.push_back({"Arrow" + direction, *action});
    }
  }
  for (int id = 0; id < std::min(space.count, 10); ++id) {
    keys.push_back({fmt::format("Digit{}", id), {id}});
  }
  return keys;
}

}  // namespace

Setup::Setup(const PlayOptions& options)
    : model(options.model, warn),
      start(options.job, model),
      world(resolve_world(options.job.world, model,
                          start.history ? SavedSettings(*start.history, model) : SavedSettings())),
      max_steps(std::max(kUsualMaxSteps, world.sampling.steps)),
      fit(model.fit(options.job.prompt_options.fit)),
      video(choose_video(options.job, model)),
      record_bytes(static_cast<size_t>(options.record_mib) * io::kMiB) {
  const io::Config& config = model.config();
  const io::ActionSpace& space = model.action_space();
  idle = config.actions.idle.value_or(
      action_named(space, {"stay", "idle", "noop", "none"}).value_or(Action{}));
  keys = config.actions.keys.empty() && model.tokenizer() == nullptr ? default_keys(space, idle)
                                                                     : config.actions.keys;

  const FrameShape shape = model.frame_shape();
  if (shape.channels > io::kMaxColourChannels) {
    io::refuse(
        config.path,
        fmt::format("frames of {} channels cannot be shown; render them to .npy", shape.channels));
  }
  if (record_bytes > 0) io::check_settings({"video.mp4", shape, 1, video});
  if (options.encoding == "jpeg" && shape.channels != 3) {
    throw InputError(fmt::format("--encoding jpeg needs 3 channels, and this model has {}; use png",
                                 shape.channels));
  }
  if (options.encoding == "jpeg" ||
      (options.encoding == "auto" && shape.channels == 3 && !is_small(shape))) {
    jpeg_quality = options.quality;
  }
  if (model.tokenizer() != nullptr || !options.job.texts.empty()) {
    text = start.history && start.history->world.text ? start.history->world.text->text.words : "";
    if (!options.job.texts.empty()) text = options.job.texts.front();
    model.tokenize(*text);
  }
}

void Setup::fit_to(Runtime& runtime, const PlayOptions& options) {
  device = runtime.describe_device();
  if (start.has_clip) start.read_clip(runtime, world, options.job);
  // Any client may turn guidance on, which doubles their world.
  const size_t room =
      std::max<size_t>(runtime.worlds_that_fit(!model.config().sampling_is_fixed()), 1);
  const size_t usual = !runtime.is_cpu() && is_small(model.frame_shape()) ? 128 : 8;
  players = options.players ? static_cast<size_t>(*options.players) : std::min(usual, room);
  if (players > room) {
    throw InputError(fmt::format("--players {}: the free memory of {} holds {}", players,
                                 runtime.device().id,
                                 counted(static_cast<int64_t>(room), "world")));
  }
  marks_bytes = options.marks_mib ? static_cast<size_t>(*options.marks_mib) * io::kMiB
                                  : runtime.spare_bytes();
}

}  // namespace worldgen::apps::play
