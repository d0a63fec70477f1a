#include "apps/play/start.h"

#include <algorithm>

#include "apps/jobs/action_source.h"
#include "apps/terminal/console.h"
#include "core/base/error.h"
#include "core/base/pixels.h"
#include "io/media/image.h"
#include "io/output/still_codec.h"

namespace worldgen::apps::play {
namespace {

Picture picture_of(std::span<const float> values, FrameShape shape) {
  std::vector<uint8_t> pixels(values.size());
  std::ranges::transform(values, pixels.begin(), display_byte);
  return std::make_shared<std::string>(io::StillEncoder(shape).encode(pixels));
}

}  // namespace

Picture fit_start_picture(std::string_view file, const std::string& name, FrameShape shape,
                          io::Fit fit, int64_t max_pixels) {
  return picture_of(io::decode_image(file, name, shape, max_pixels, fit), shape);
}

Start::Start(const JobOptions& options, const HostModel& model) {
  if (model.needs_picture() && options.prompt && options.resume) {
    throw InputError(
        "a new picture starts this model afresh, so give --prompt or --resume, not both");
  }
  if (model.needs_picture() && !options.prompt && !options.resume) {
    throw InputError(
        "this model starts from a picture; give one with --prompt, and players can then upload "
        "others");
  }
  if (options.prompt_actions && (!options.prompt || model.needs_picture()))
    throw InputError("--prompt-actions needs a --prompt whose frames have actions");
  if (options.resume) history = io::read_state(*options.resume, model);
  has_state = history.has_value();
  if (!options.prompt) return;

  const auto reader = model.open_prompt(*options.prompt, options.prompt_options);
  std::vector<float> frame(model.frame_shape().size());
  int64_t frames = 0;
  while (reader->next(frame)) ++frames;
  has_clip = !model.needs_picture() && (frames > 1 || has_state || options.prompt_actions);
  (has_clip ? last_frame : picture) = picture_of(frame, model.frame_shape());

  std::optional<std::filesystem::path> file;
  if (options.prompt_actions) {
    const ActionSource source(*options.prompt_actions, model.action_space(), {}, warn);
    clip_actions = *source.load();
    file = source.file();
  }
  if (!options.prompt_actions && !model.needs_picture()) return;
  if (const auto mismatch = prompt_mismatch(model, frames, clip_actions, file)) warn(*mismatch);
}

void Start::read_clip(Runtime& runtime, const WorldSettings& world, const JobOptions& options) {
  Rollout rollout = history ? Rollout(runtime, world, *history) : Rollout(runtime, world);
  const EmbeddedText* text = rollout.text();
  if (!options.texts.empty() && (text == nullptr || text->words != options.texts.front()))
    rollout.set_text(options.texts.front());
  rollout.prompt(*runtime.model().open_prompt(options.prompt.value(), options.prompt_options),
                 clip_actions);
  history = rollout.save();
}

}  // namespace worldgen::apps::play
