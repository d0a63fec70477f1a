#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "apps/jobs/episode_score.h"
#include "apps/play/setup.h"

// What crosses the WebSocket. docs/play.md describes it.
namespace worldgen::apps::play {

struct Input {
  uint32_t id = 0;  // comes back with the pictures that it affected
  Action action;
};
struct Shown {
  uint32_t serial = 0;
};

struct Pause {
  bool paused = true;
};
struct Step {
  Input input = {};  // as it was when the command arrived
};
struct Reset {
  std::optional<uint64_t> seed = {};
  std::optional<Picture> picture = {};  // both stay as they are unless given
};
struct SwitchPilot {
  bool on = false;
};
struct SetText {
  std::string text;
};
struct Mark {};
struct Rewind {};

using Command = std::variant<Pause, Step, Reset, Sampling, SwitchPilot, SetText, Mark, Rewind>;
using Message = std::variant<Input, Shown, Command>;

// Throws InputError.
Message parse_message(std::string_view text, const Setup& setup);

struct ClientState {
  bool paused = false;
  bool piloted = false;
  uint64_t seed = 0;
  Sampling sampling;
  Picture picture;
  std::optional<std::string> text;
  int64_t frame = 0;                  // how many lie between the start and now
  std::optional<int64_t> mark;        // likewise
  std::optional<EpisodeScore> score;  // of a model with a reward head
};

struct Status {
  size_t players = 0;
  double possible_fps = 0;  // going by the time that steps take; 0 if there were none
  bool held_back = false;   // the world had to wait for this client
};

std::string hello_message(const Setup& setup, const std::string& key);
std::string state_message(const ClientState& state);
std::string outcome_message(const Outcome& outcome, const ClientState& state);
std::string status_message(const Status& status);
// `type` is "error" or "notice", or the last word: "full" or "stopped".
std::string text_message(std::string_view type, std::string_view text);
std::string picture_message(uint32_t serial, uint32_t input, int64_t frame, std::string_view file);

}  // namespace worldgen::apps::play
