#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/program/model.h"
#include "io/base/warn.h"

namespace worldgen::io {

// The actions that a model has.
struct ActionSpace {
  static constexpr int kUnknownCount = std::numeric_limits<int>::max();

  int count = 0;
  std::vector<std::string> names;  // by id; there may be fewer than `count`
  int buttons = 0;  // if there are any, an action is a reading of keyboard and mouse, not an id
  std::optional<KeyMap> key_map = {};  // if only some keys mean anything
  ActionRange range = {};              // unless it is empty, an action is a vector
};

// An action for every step, stored as runs. The last one holds for ever; with none, it is 0.
class ActionSequence {
 public:
  // There may be millions. The bits hold kMaxActionSteps, and any model's ids.
  struct Run {
    Controls controls;
    uint64_t id : 20;
    uint64_t end : 44;  // the step after its last

    Action action() const { return {static_cast<int32_t>(id), controls}; }
    bool operator==(const Run&) const = default;
  };

  void append(const Action& action, uint64_t repeats = 1);

  Action at(uint64_t step) const;
  uint64_t size() const {
    return runs_.empty() ? 0 : uint64_t{runs_.back().end};
  }                                                      // steps written down
  const std::deque<Run>& runs() const { return runs_; }  // neighbours differ
  bool operator==(const ActionSequence&) const = default;

 private:
  std::deque<Run> runs_;  // a vector would leave much behind in the heap as it grew
};

// What --actions takes: an existing file (looked for under `folder`, if relative), else a script.
// All three throw InputError, also for an action that the model lacks.
ActionSequence load_actions(const std::string& file_or_script, const ActionSpace& space,
                            const std::filesystem::path& folder = {},
                            const Warn& warn = ignore_warning);
// A script, a table, JSON, JSON Lines, .npy or a saved tensor, told apart by content.
ActionSequence read_actions(const std::filesystem::path& path, const ActionSpace& space,
                            const Warn& warn = ignore_warning);
// "stay*10,up*20,3*5". `source` names the script in errors.
ActionSequence parse_actions(std::string_view script, const ActionSpace& space,
                             std::string_view source = "action script");

// A text's entries as they are written, such as "up*3", each after its line or its number in JSON.
// Their words are not looked up.
std::vector<std::pair<size_t, std::string>> list_entries(std::string_view text);

// One name, in any letter case, one id, or one vector such as "(0.5,-1)". `place` starts the error.
Action parse_action(std::string_view word, const ActionSpace& space, std::string_view place);
// What that reads back as the same action.
std::string action_text(const Action& action, const ActionSpace& space);
// Whether a script could tell this name from an id, a repeat and its neighbours.
bool is_usable_action_name(std::string_view name);

}  // namespace worldgen::io
