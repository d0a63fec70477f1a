#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "apps/play/connection.h"
#include "apps/runtime/runtime.h"

namespace worldgen::apps::play {

// One client's world. Only the engine's thread may use it.
class Client {
 public:
  // `marks_bytes` is the memory that all clients' marks hold.
  Client(Runtime& runtime, const Setup& setup, std::shared_ptr<Connection> connection,
         size_t& marks_bytes);
  ~Client();
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  Connection& connection() const { return *connection_; }

  // Obeys the next command if it can run now. Those that copy or remake a world are costly.
  // A command that fails is reported to the client.
  bool obey_next(bool costly_allowed);

  // A step, unless the world is paused or has to wait for its client.
  std::optional<RolloutStep> begin_step();
  void end_step(Pacer::Beat beat);

  bool take_held_back();  // whether it had to wait since the last call

 private:
  void obey(const Pause& pause);
  void obey(const Step& step);
  void obey(const Reset& reset);
  void obey(const Sampling& sampling);
  void obey(const SwitchPilot& pilot);
  void obey(const SetText& change);
  void obey(const Mark& mark);
  void obey(const Rewind& rewind);

  void resume(const io::SavedState& history);
  void add_outcome(const Outcome& outcome);
  void require_world() const;
  void drop_mark();

  Runtime& runtime_;
  const Setup& setup_;
  std::shared_ptr<Connection> connection_;
  ClientState state_;
  std::optional<Rollout> world_;  // none after a failure, until a reset or rewind
  std::optional<Rollout> mark_;
  std::optional<EpisodeScore> mark_score_;
  size_t mark_bytes_ = 0;
  size_t& marks_bytes_;
  std::optional<Input> single_step_;
  bool held_back_ = false;

  // Of the step under way.
  Input input_;
  std::vector<uint8_t> pixels_;
};

}  // namespace worldgen::apps::play
