#include "apps/play/messages.h"

#include <array>
#include <bit>
#include <limits>

#include "apps/play/web/web_server.h"
#include "apps/runtime/option_table.h"
#include "apps/terminal/json.h"
#include "core/base/error.h"
#include "io/actions/controls_text.h"
#include "io/base/document.h"
#include "io/base/text.h"

namespace worldgen::apps::play {
namespace {

uint32_t counter(const io::Node& node) {
  return static_cast<uint32_t>(node.integer(0, std::numeric_limits<uint32_t>::max()));
}

Reset read_reset(const io::Node& message) {
  Reset reset;
  if (const io::Node* seed = message.find("seed")) reset.seed = seed->unsigned_integer();
  const io::Node* picture = message.find("picture");
  if (picture != nullptr && !picture->boolean()) reset.picture = Picture();
  return reset;
}

Sampling read_sampling(const io::Node& message, const Setup& setup) {
  if (setup.model.config().sampling_is_fixed()) {
    throw InputError("this model's sampling cannot be changed");
  }
  return {static_cast<int>(message.at("steps").integer(1, setup.max_steps)),
          static_cast<float>(message.at("cfg").number(-io::kMaxGuidance, io::kMaxGuidance)),
          static_cast<Commit>(message.at("commit").choice(io::kCommitNames))};
}

SwitchPilot read_switch(const io::Node& message, const Setup& setup) {
  if (!setup.world.pilot) throw InputError("this server has no pilot; start it with --pilot");
  return {message.at("on").boolean()};
}

// Null unless only some keys mean anything.
Json describe_controls(const std::optional<KeyMap>& map) {
  if (!map) return {};
  Json keys = Json::array();
  for (const KeyMap::Key& key : map->keys)
    keys.push_back(
        {{"button", key.button}, {"name", io::button_name(key.button)}, {"meaning", key.meaning}});
  return {{"keys", keys}, {"mouse", map->has_mouse}};
}

// Null unless an action is a vector.
Json describe_vector(const ActionRange& range, const Action& idle) {
  if (range.empty()) return {};
  return {{"low", range.low}, {"high", range.high}, {"idle", range.numbers(idle.controls)}};
}

}  // namespace

Message parse_message(std::string_view text, const Setup& setup) {
  const io::Node message = io::parse_json(text, "message");
  const std::string& type = message.at("type").text();
  if (type == "shown") return Shown{counter(message.at("serial"))};
  if (type == "input") {
    return Input{counter(message.at("id")), io::parse_action(message.at("action").text(),
                                                             setup.model.action_space(), "input")};
  }
  if (type == "pause") return Pause{message.at("paused").boolean()};
  if (type == "step") return Step{};
  if (type == "reset") return read_reset(message);
  if (type == "sampling") return read_sampling(message, setup);
  if (type == "pilot") return read_switch(message, setup);
  if (type == "text") {
    if (!setup.text) throw InputError("this model takes no text");
    return SetText{message.at("text").text()};
  }
  if (type == "mark") return Mark{};
  if (type == "rewind") return Rewind{};
  throw InputError("there is no message of the type " + io::quote(type));
}

std::string hello_message(const Setup& setup, const std::string& key) {
  const io::ActionSpace& space = setup.model.action_space();
  Json keys = Json::array();
  for (const io::KeyBinding& binding : setup.keys) {
    const Json action = space.range.empty() ? Json(binding.action.id)
                                            : Json(space.range.numbers(binding.action.controls));
    keys.push_back({{"code", binding.key}, {"action", action}});
  }
  return json_line(
      {{"type", "hello"},
       {"key", key},
       {"name", setup.model.config().path.filename().string()},
       {"model", io::describe_model(setup.model.config())},
       {"device", setup.device},
       {"width", setup.model.frame_shape().width},
       {"height", setup.model.frame_shape().height},
       {"fps", setup.video.fps},
       {"frames_per_step", setup.model.frames_per_step()},
       {"encoding", setup.jpeg_quality ? "jpeg" : "png"},
       {"names", space.names},
       {"keys", keys},
       {"idle", io::action_text(setup.idle, space)},
       {"buttons", space.buttons},
       {"controls", describe_controls(space.key_map)},
       {"vector", describe_vector(space.range, setup.idle)},
       {"needs_picture", setup.model.needs_picture()},
       {"pilot", setup.world.pilot ? setup.world.pilot->config.path.filename().string() : ""},
       {"max_steps", setup.model.config().sampling_is_fixed() ? 0 : setup.max_steps},
       {"max_players", setup.players},
       {"max_message_bytes", kMaxMessageBytes},
       {"max_upload_bytes", kMaxUploadBytes},
       {"max_upload_pixels", kMaxUploadPixels},
       {"records", setup.record_bytes > 0}});
}

std::string state_message(const ClientState& state) {
  // The seed is text, as JavaScript would round the number.
  Json json = {{"type", "state"},
               {"paused", state.paused},
               {"pilot", state.piloted},
               {"seed", std::to_string(state.seed)},
               {"steps", state.sampling.steps},
               {"cfg", state.sampling.guidance},
               {"commit", commit_name(state.sampling.commit)},
               {"picture", state.picture != nullptr},
               {"frame", state.frame}};
  if (state.text) json["text"] = *state.text;
  if (state.mark) json["mark"] = *state.mark;
  if (state.score) json.update(state.score->json());
  return json_line(json);
}

std::string outcome_message(const Outcome& outcome, const ClientState& state) {
  Json json = {{"type", "outcome"},
               {"frame", state.frame},
               {"reward", outcome.reward},
               {"end_probability", outcome.end_probability}};
  json.update(state.score.value().json());
  return json_line(json);
}

std::string status_message(const Status& status) {
  return json_line({{"type", "status"},
                    {"players", status.players},
                    {"possible_fps", status.possible_fps},
                    {"held_back", status.held_back}});
}

std::string text_message(std::string_view type, std::string_view text) {
  return json_line({{"type", type}, {"text", text}});
}

std::string picture_message(uint32_t serial, uint32_t input, int64_t frame, std::string_view file) {
  static_assert(std::endian::native == std::endian::little);
  const std::array header = {serial, input, static_cast<uint32_t>(frame)};
  std::string message(reinterpret_cast<const char*>(header.data()), sizeof header);
  return message.append(file);
}

}  // namespace worldgen::apps::play
