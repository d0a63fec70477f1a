#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "apps/play/messages.h"
#include "apps/play/pacer.h"
#include "apps/play/recording.h"
#include "apps/play/web/web_server.h"
#include "apps/play/worker.h"

namespace worldgen::apps::play {

// Gathers the inputs that arrive between two steps, so that a tap shorter than a step counts.
class InputLatch {
 public:
  explicit InputLatch(const Setup& setup) : setup_(setup), held_{0, setup.idle} {}

  void add(const Input& input);
  Input take();

 private:
  bool is_idle_vector(const Action& action) const;

  const Setup& setup_;
  Input held_;                // the newest; take() replaces its movement
  std::optional<Input> tap_;  // what was pressed since the last step
  Controls movement_;         // since the last step
};

// Where one client's three threads meet: its connection's, the engine's and its worker's.
// Any thread may use it.
class Connection final : public SocketListener, public std::enable_shared_from_this<Connection> {
 public:
  Connection(const Setup& setup, const std::shared_ptr<Socket>& socket, Worker& worker);

  void on_message(std::string_view text) override;
  void on_closed() override;
  bool is_gone() const { return gone_; }

  void push(Command command);  // throws InputError if too many wait
  // The oldest command, if `may_run` agrees.
  std::optional<Command> pop(const std::function<bool(const Command&)>& may_run);
  Input take_input();

  // Whether the client has shown enough of its pictures to be given another step's. This is what
  // bounds every queue between the engine and the screen.
  bool has_room() const;
  bool worker_is_behind() const;
  // Runs a task that shows this many pictures on the worker, after those before it.
  // With a beat they are sent at its times. Without one they go at once, as do all before them.
  void with_recording(int pictures, std::function<void(Recording&)> task,
                      std::optional<Pacer::Beat> beat = {});
  void send_after_pictures(std::string text);

  void send(std::string text) const;
  void dismiss(std::string last_text);

  // Held for as long as an upload or download lasts; null if there are too many.
  std::shared_ptr<void> begin_transfer();

 private:
  using Clock = std::chrono::steady_clock;

  // A picture, or else a text.
  struct Outgoing {
    std::string contents;
    std::optional<int64_t> frame = {};
    uint32_t input = 0;
    Clock::time_point due = {};
  };

  void show(uint32_t input, int64_t frame, const std::string& file);
  void send_what_is_due();
  void send_picture(const Outgoing& picture);
  void acknowledge(uint32_t serial);

  const Setup& setup_;
  std::weak_ptr<Socket> socket_;
  Worker& worker_;
  Recording recording_;
  // Only the worker uses these.
  std::deque<Outgoing> outgoing_;
  std::optional<Pacer::Beat> beat_;  // from the task's next picture on
  Clock::time_point encoding_since_;
  Clock::duration encoding_ = {};  // what a picture usually takes, by which all are sent later
  std::atomic<bool> gone_ = false;
  std::atomic<int> tasks_ = 0;

  mutable std::mutex mutex_;  // for all below
  std::deque<Command> commands_;
  InputLatch input_;
  int unshown_ = 0;                        // pictures promised or sent
  std::deque<Clock::time_point> sent_at_;  // of those sent
  uint32_t shown_ = 0;                     // the serial before theirs
  std::optional<double> round_trip_;       // the shortest so far, in seconds
  std::shared_ptr<int> transfers_ = std::make_shared<int>();
};

}  // namespace worldgen::apps::play
