#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "io/actions/actions.h"
#include "io/base/document.h"

namespace worldgen::io {

// Whether a field with this folded name counts steps or time.
bool is_counter_name(std::string_view name);

// Turns entries such as "up*20" into a sequence, and knows where it is for its InputErrors.
class ActionScript {
 public:
  // The first two must outlive it.
  ActionScript(const ActionSpace& space, std::string_view source, Warn warn = ignore_warning);

  // From now on entries go there, with the number of their place, and count as action 0.
  void list_into(std::vector<std::pair<size_t, std::string>>& entries) { listed_ = &entries; }
  // The place is shown as source + label + number.
  void move_to(std::string_view label, size_t number);
  [[noreturn]] void fail(std::string_view problem) const;
  void warn(std::string_view problem);  // once for each problem

  bool takes_controls() const { return space_.buttons > 0; }
  bool takes_vectors() const { return !space_.range.empty(); }
  const ActionSpace& space() const { return space_; }
  bool is_script(std::string_view line) const;
  Action action(std::string_view word) const;
  Action controls(const Node& object, bool ignore_other_keys = false) const;

  void add(const Action& action, uint64_t repeats = 1);
  void add_vector(const std::vector<double>& numbers);
  size_t add_line(std::string_view line);  // returns how many entries there were
  void add_lines(std::string_view text, bool from_file);
  void add_cell(std::string_view cell);  // exactly one entry
  // A record's other field, before its action is added. It warns of one that the actions ignore
  // and should not: a counter with gaps, or a reading of the mouse.
  void check_field(std::string_view name, std::string_view value);
  ActionSequence finish();

 private:
  struct Counter {
    double first = 0, last = 0, pace = 0;
    uint64_t steps = 0;  // of the sequence, when it was last seen
  };

  std::string place() const;
  std::string_view take_word(std::string_view& text) const;
  uint64_t take_repeats(std::string_view& text) const;
  [[noreturn]] void fail_too_long() const;
  std::string choices() const;

  const ActionSpace& space_;
  std::map<std::string, int32_t> ids_;  // by name in lower case
  std::string_view source_, label_;
  size_t number_ = 0;
  bool plain_file_ = false;
  ActionSequence sequence_;
  std::vector<std::pair<size_t, std::string>>* listed_ = nullptr;
  Warn warn_;
  std::set<std::string, std::less<>> warned_;
  std::map<std::string, Counter, std::less<>> counters_;  // by field
};

}  // namespace worldgen::io
