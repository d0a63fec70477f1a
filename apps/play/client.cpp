#include "apps/play/client.h"

#include <fmt/format.h>

#include <utility>

#include "apps/terminal/console.h"
#include "core/base/error.h"
#include "io/media/image.h"

namespace worldgen::apps::play {
namespace {

template <typename... Kinds>
bool is_one_of(const Command& command) {
  return (std::holds_alternative<Kinds>(command) || ...);
}

}  // namespace

Client::Client(Runtime& runtime, const Setup& setup, std::shared_ptr<Connection> connection,
               size_t& marks_bytes)
    : runtime_(runtime),
      setup_(setup),
      connection_(std::move(connection)),
      marks_bytes_(marks_bytes) {
  state_.piloted = setup.world.pilot != nullptr;
  state_.seed = setup.world.seed;
  state_.sampling = setup.world.sampling;
  state_.picture = setup.start.picture;
  state_.text = setup.text;
}

Client::~Client() { drop_mark(); }

bool Client::obey_next(bool costly_allowed) {
  if (single_step_ || connection_->worker_is_behind()) return false;
  const bool has_room = connection_->has_room();
  const std::optional<Command> command = connection_->pop([&](const Command& next) {
    return (costly_allowed || is_one_of<Pause, Step, SwitchPilot>(next)) &&
           (has_room || !is_one_of<Reset, Rewind>(next));
  });
  if (!command) return false;
  try {
    std::visit([this](const auto& each) { obey(each); }, *command);
  } catch (const std::exception&) {
    connection_->send_after_pictures(text_message("error", message_of(std::current_exception())));
  }
  if (!world_) state_.paused = true;
  if (!single_step_) connection_->send_after_pictures(state_message(state_));
  return true;
}

void Client::obey(const Pause& pause) {
  if (!pause.paused) require_world();
  state_.paused = pause.paused;
}

void Client::obey(const Step& step) {
  require_world();
  state_.paused = true;
  single_step_ = step.input;
}

void Client::obey(const Reset& reset) {
  if (reset.picture && *reset.picture) setup_.model.check_takes_pictures();
  drop_mark();
  world_.reset();  // first, so that there is never a second one in memory
  if (setup_.model.model()->has_reward_head()) state_.score.emplace();
  state_.seed = reset.seed.value_or(state_.seed);
  state_.picture = reset.picture.value_or(state_.picture);
  if (!state_.picture && setup_.model.needs_picture()) state_.picture = setup_.start.picture;
  if (!state_.picture && setup_.start.history) return resume(*setup_.start.history);
  WorldSettings settings = setup_.world;
  settings.seed = state_.seed;
  settings.sampling = state_.sampling;
  Rollout world(runtime_, settings);
  if (state_.text) world.set_text(*state_.text, io::ignore_warning);
  if (state_.picture) {
    world.prompt(io::decode_image(*state_.picture, "picture", setup_.model.frame_shape()));
  }
  world_ = std::move(world);
  state_.frame = 0;
  connection_->with_recording(1, [state = state_](Recording& recording) {
    recording.begin(state.seed, state.picture, state.text, state.sampling);
  });
}

// As in a rewind, the sampling stays as it is now, and the text goes back.
void Client::resume(const io::SavedState& history) {
  WorldSettings settings = setup_.world;
  settings.seed = state_.seed;
  Rollout world(runtime_, settings, history);
  state_.text = setup_.text;
  if (state_.text && (world.text() == nullptr || world.text()->words != *state_.text))
    world.set_text(*state_.text, io::ignore_warning);
  world_ = std::move(world);
  state_.frame = static_cast<int64_t>(world_->pixels().size() / setup_.model.frame_shape().size());
  connection_->with_recording(
      1 + static_cast<int>(state_.frame),
      [settings, text = state_.text, leftover = world_->pixels()](Recording& recording) {
        recording.resume(settings.seed, text, settings.sampling, leftover);
      });
  obey(std::exchange(state_.sampling, settings.sampling));
}

void Client::obey(const Sampling& sampling) {
  if (world_) {
    world_->set_sampling(sampling);
    connection_->with_recording(
        0, [sampling](Recording& recording) { recording.set_sampling(sampling); });
  }
  state_.sampling = sampling;
}

void Client::obey(const SwitchPilot& pilot) { state_.piloted = pilot.on; }

void Client::obey(const SetText& change) {
  require_world();
  world_->set_text(change.text, [this](std::string_view line) {
    connection_->send_after_pictures(text_message("notice", line));
  });
  state_.text = change.text;
  connection_->with_recording(0,
                              [change](Recording& recording) { recording.set_text(change.text); });
}

void Client::obey(const Mark& /*mark*/) {
  require_world();
  const size_t bytes = runtime_.fork_bytes(state_.sampling.guided());
  const size_t free = setup_.marks_bytes - (marks_bytes_ - mark_bytes_);
  if (bytes > free) {
    throw InputError(fmt::format(
        "A mark takes {:.3g} MiB, and the server has {:.3g} MiB left for marks; see --marks-mib.",
        static_cast<double>(bytes) / io::kMiB, static_cast<double>(free) / io::kMiB));
  }
  drop_mark();
  mark_ = world_->fork();
  mark_bytes_ = bytes;
  marks_bytes_ += bytes;
  state_.mark = state_.frame;
  mark_score_ = state_.score;
  connection_->with_recording(0, [](Recording& recording) { recording.mark(); });
}

// The sampling stays as it is now, so that a moment can be tried with another. The text goes back.
void Client::obey(const Rewind& /*rewind*/) {
  if (!mark_) throw InputError("There is no mark to rewind to.");
  world_.reset();
  world_ = mark_->fork();
  state_.frame = *state_.mark;
  state_.score = mark_score_;
  if (state_.text) state_.text = world_->text()->words;
  connection_->with_recording(1, [](Recording& recording) { recording.rewind(); });
  obey(std::exchange(state_.sampling, world_->sampling()));
}

std::optional<RolloutStep> Client::begin_step() {
  if (!world_ || (state_.paused && !single_step_)) return std::nullopt;
  if (!connection_->has_room()) {
    held_back_ = true;
    return std::nullopt;
  }
  input_ = single_step_ ? *single_step_ : connection_->take_input();
  pixels_.assign(setup_.model.step_size(), 0);
  return RolloutStep{.rollout = &*world_,
                     .action = input_.action,
                     .piloted = state_.piloted,
                     .into = FrameBuffers{.pixels = pixels_}};
}

void Client::end_step(Pacer::Beat beat) {
  if (world_ && world_->is_finite()) {
    if (const auto& choice = world_->choice()) input_.action = {choice->action};  // for the bundle
    state_.frame += world_->frame_count();
    beat.first += beat.interval * (setup_.model.frames_per_step() - world_->frame_count());
    pixels_.resize(world_->frame_count() * setup_.model.frame_shape().size());
    connection_->with_recording(
        world_->frame_count(),
        [input = input_, pixels = std::move(pixels_)](Recording& recording) {
          recording.add_step(input.action, input.id, pixels);
        },
        beat);
    if (const auto& outcome = world_->outcome()) add_outcome(*outcome);
  } else {
    world_.reset();
    state_.paused = true;
    connection_->send_after_pictures(text_message(
        "error",
        "The model gave NaN or infinite values. Lower the guidance, and reset or rewind."));
  }
  single_step_.reset();
  if (state_.paused) connection_->send_after_pictures(state_message(state_));
}

// The world pauses at its episode's end, but only once, so that a player may look past it.
void Client::add_outcome(const Outcome& outcome) {
  EpisodeScore& score = state_.score.value();
  const bool had_ended = score.terminated;
  score.add(outcome);
  connection_->send_after_pictures(outcome_message(outcome, state_));
  if (had_ended || !score.terminated) return;
  state_.paused = true;
  connection_->send_after_pictures(text_message(
      "notice", fmt::format("The episode has ended, with a return of {:.4g}. Reset starts another.",
                            score.total_reward)));
}

bool Client::take_held_back() { return std::exchange(held_back_, false); }

void Client::require_world() const {
  if (!world_) throw InputError("This world has failed. Reset or rewind it.");
}

void Client::drop_mark() {
  mark_.reset();
  state_.mark.reset();
  marks_bytes_ -= std::exchange(mark_bytes_, 0);
}

}  // namespace worldgen::apps::play
