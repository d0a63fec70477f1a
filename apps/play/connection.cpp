#include "apps/play/connection.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "apps/terminal/console.h"
#include "core/base/error.h"
#include "core/base/overloaded.h"

namespace worldgen::apps::play {
namespace {

constexpr size_t kMaxCommands = 64;
constexpr int kMaxTasks = 256;
constexpr int kMaxTransfers = 2;
// Pictures on their way cover a round trip and this much more: enough for a hiccup, and little
// enough that a slow link does not fill with old pictures.
constexpr double kSlackSeconds = 0.15;
constexpr double kMaxPicturesOnTheWay = 64;

bool has_same_buttons(const Action& a, const Action& b) {
  return a.id == b.id && std::ranges::equal(a.controls.buttons, b.controls.buttons);
}

// A multiple of 1/1024, which a script's text gives back exactly.
float rounded_movement(float value) {
  const double limited = std::clamp<double>(value, -io::kMaxMouseMovement, io::kMaxMouseMovement);
  return static_cast<float>(static_cast<double>(std::llround(limited * 1024)) / 1024);
}

}  // namespace

bool InputLatch::is_idle_vector(const Action& action) const {
  const ActionRange& range = setup_.model.action_space().range;
  return range.numbers(action.controls) == range.numbers(setup_.idle.controls);
}

void InputLatch::add(const Input& input) {
  if (!setup_.model.action_space().range.empty()) {
    if (input.action != held_.action && !is_idle_vector(input.action)) tap_ = input;
    held_ = input;
    return;
  }
  const Controls& controls = input.action.controls;
  movement_.mouse_x += controls.mouse_x;
  movement_.mouse_y += controls.mouse_y;
  if (controls.scroll != 0) movement_.scroll = controls.scroll;

  const Action before = std::exchange(held_, input).action;
  bool pressed = input.action.id != before.id && input.action.id != setup_.idle.id;
  Input tap = {input.id, {input.action.id, tap_ ? tap_->action.controls : Controls{}}};
  for (size_t word = 0; word < std::size(controls.buttons); ++word) {
    const uint32_t new_buttons = controls.buttons[word] & ~before.controls.buttons[word];
    tap.action.controls.buttons[word] |= new_buttons;
    pressed = pressed || new_buttons != 0;
  }
  if (pressed) tap_ = tap;
}

Input InputLatch::take() {
  if (!setup_.model.action_space().range.empty()) {
    const std::optional<Input> tap = std::exchange(tap_, std::nullopt);
    return tap && is_idle_vector(held_.action) ? *tap : held_;
  }
  if (held_.action.controls.raw.numbers() != nullptr) {  // the model's own numbers join nothing
    tap_.reset();
    movement_ = {};
    return held_;
  }
  Input input = held_;
  Controls& controls = input.action.controls;
  if (const std::optional<Input> tap = std::exchange(tap_, std::nullopt)) {
    if (input.action.id == setup_.idle.id) input.action.id = tap->action.id;
    for (size_t word = 0; word < std::size(controls.buttons); ++word) {
      controls.buttons[word] |= tap->action.controls.buttons[word];
    }
    if (!has_same_buttons(input.action, held_.action)) input.id = tap->id;  // its release is next
  }
  controls.mouse_x = rounded_movement(movement_.mouse_x);
  controls.mouse_y = rounded_movement(movement_.mouse_y);
  controls.scroll = std::exchange(movement_, {}).scroll;
  return input;
}

Connection::Connection(const Setup& setup, const std::shared_ptr<Socket>& socket, Worker& worker)
    : setup_(setup),
      socket_(socket),
      worker_(worker),
      recording_(setup, {std::bind_front(&Connection::show, this),
                         [this](const std::string& text) { send(text_message("notice", text)); }}),
      commands_{Reset{}},
      input_(setup) {}

void Connection::on_message(std::string_view text) {
  try {
    std::visit(Overloaded{[this](const Input& input) {
                            const std::lock_guard lock(mutex_);
                            input_.add(input);
                          },
                          [this](const Shown& shown) { acknowledge(shown.serial); },
                          [this](const Command& command) { push(command); }},
               parse_message(text, setup_));
  } catch (const InputError& error) {
    send(text_message("error", error.what()));
  }
}

// Closing large files takes a while, which the engine's thread must not spend.
void Connection::on_closed() {
  gone_ = true;
  worker_.post([self = shared_from_this()] { self->recording_.discard_spool(); });
}

void Connection::push(Command command) {
  const std::lock_guard lock(mutex_);
  if (commands_.size() == kMaxCommands) {
    throw InputError(fmt::format("{} commands are waiting, so this one is ignored", kMaxCommands));
  }
  if (auto* step = std::get_if<Step>(&command)) step->input = input_.take();
  commands_.push_back(std::move(command));
}

std::optional<Command> Connection::pop(const std::function<bool(const Command&)>& may_run) {
  const std::lock_guard lock(mutex_);
  if (commands_.empty() || !may_run(commands_.front())) return std::nullopt;
  Command command = std::move(commands_.front());
  commands_.pop_front();
  return command;
}

Input Connection::take_input() {
  const std::lock_guard lock(mutex_);
  return input_.take();
}

bool Connection::has_room() const {
  const std::shared_ptr<Socket> socket = socket_.lock();
  const std::lock_guard lock(mutex_);
  const double on_the_way = (round_trip_.value_or(0) + kSlackSeconds) * setup_.video.fps;
  const int limit = static_cast<int>(std::ceil(std::min(on_the_way, kMaxPicturesOnTheWay))) +
                    setup_.model.frames_per_step();
  // The backlog counts too, as a client may acknowledge what it never read.
  return socket && unshown_ <= limit && socket->backlog() <= static_cast<size_t>(limit);
}

bool Connection::worker_is_behind() const { return tasks_ >= kMaxTasks; }

void Connection::with_recording(int pictures, std::function<void(Recording&)> task,
                                std::optional<Pacer::Beat> beat) {
  {
    const std::lock_guard lock(mutex_);
    unshown_ += pictures;
  }
  ++tasks_;
  worker_.post([self = shared_from_this(), task = std::move(task), beat] {
    try {
      self->beat_ = beat;
      self->encoding_since_ = Clock::now();
      if (!self->gone_) task(self->recording_);
    } catch (const std::exception&) {
      self->dismiss(text_message("stopped", message_of(std::current_exception())));
    }
    --self->tasks_;
  });
}

void Connection::send_after_pictures(std::string text) {
  with_recording(0, [this, text = std::move(text)](Recording& /*recording*/) {
    outgoing_.push_back({text});
    send_what_is_due();
  });
}

void Connection::send(std::string text) const {
  if (const std::shared_ptr<Socket> socket = socket_.lock()) socket->send(std::move(text), false);
}

void Connection::dismiss(std::string last_text) {
  gone_ = true;
  send(std::move(last_text));
  if (const std::shared_ptr<Socket> socket = socket_.lock()) socket->close();
}

std::shared_ptr<void> Connection::begin_transfer() {
  const std::lock_guard lock(mutex_);
  return transfers_.use_count() > kMaxTransfers ? nullptr : transfers_;
}

void Connection::show(uint32_t input, int64_t frame, const std::string& file) {
  outgoing_.push_back({file, frame, input});
  if (beat_) {
    encoding_ += (Clock::now() - encoding_since_ - encoding_) / 8;
    outgoing_.back().due = std::exchange(beat_->first, beat_->first + beat_->interval) + encoding_;
  } else {
    for (Outgoing& each : outgoing_) each.due = {};
  }
  if (const Clock::time_point due = outgoing_.back().due; due > Clock::now()) {
    worker_.post_at(due, [weak = weak_from_this()] {
      if (const std::shared_ptr<Connection> self = weak.lock()) self->send_what_is_due();
    });
  }
  send_what_is_due();
  encoding_since_ = Clock::now();
}

void Connection::send_what_is_due() {
  for (; !outgoing_.empty() && outgoing_.front().due <= Clock::now(); outgoing_.pop_front()) {
    Outgoing& next = outgoing_.front();
    if (gone_) continue;
    next.frame ? send_picture(next) : send(std::move(next.contents));
  }
}

void Connection::send_picture(const Outgoing& picture) {
  uint32_t serial = 0;
  {
    const std::lock_guard lock(mutex_);
    sent_at_.push_back(Clock::now());
    serial = shown_ + static_cast<uint32_t>(sent_at_.size());
  }
  if (const std::shared_ptr<Socket> socket = socket_.lock()) {
    socket->send(picture_message(serial, picture.input, *picture.frame, picture.contents), true);
  }
}

void Connection::acknowledge(uint32_t serial) {
  const std::lock_guard lock(mutex_);
  const uint32_t count = serial - shown_;
  if (count == 0 || count > sent_at_.size()) {
    throw InputError(fmt::format("picture {} is not on its way", serial));
  }
  const double seconds = std::chrono::duration<double>(Clock::now() - sent_at_[count - 1]).count();
  round_trip_ = std::min(seconds, round_trip_.value_or(seconds));
  sent_at_.erase(sent_at_.begin(), sent_at_.begin() + count);
  unshown_ -= static_cast<int>(count);
  shown_ = serial;
}

}  // namespace worldgen::apps::play
