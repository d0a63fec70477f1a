#include "io/actions/action_script.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "core/base/error.h"
#include "io/actions/action_vectors.h"
#include "io/actions/controls_text.h"
#include "io/base/file.h"
#include "io/base/limits.h"
#include "io/base/text.h"

namespace worldgen::io {
namespace {

// Spreadsheets and Python put quotes around entries, so these count as separators.
constexpr std::string_view kSeparators = " \t\n\r,;\"'";
constexpr std::string_view kWordEnds = " \t\n\r,;\"'*#";

constexpr std::string_view kCounterNames[] = {
    "frame",     "step",        "index",        "tick",    "timestep", "frame_id",
    "frame_idx", "frame_index", "frame_number", "step_id", "step_idx"};
constexpr std::string_view kClockNames[] = {"t", "time", "timestamp"};
constexpr size_t kMostWarnings = 8;
constexpr int kMostIds = 65'536;  // of any model

void skip(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

// Gives an error of read() its place.
template <typename Read>
Action placed(const ActionScript& script, const Read& read) {
  try {
    return {0, read()};
  } catch (const InputError& error) {
    script.fail(error.what());
  }
}

}  // namespace

bool is_counter_name(std::string_view name) {
  return std::ranges::count(kCounterNames, name) + std::ranges::count(kClockNames, name) > 0;
}

ActionScript::ActionScript(const ActionSpace& space, std::string_view source, Warn warn)
    : space_(space), source_(source), warn_(std::move(warn)) {
  int32_t id = 0;
  for (const std::string& name : space.names) ids_.emplace(lower_case(name), id++);
}

void ActionScript::move_to(std::string_view label, size_t number) {
  label_ = label;
  number_ = number;
}

std::string ActionScript::place() const {
  return number_ == 0 ? std::string(source_) : fmt::format("{}{}{}", source_, label_, number_);
}

void ActionScript::fail(std::string_view problem) const { refuse(place(), problem); }

void ActionScript::warn(std::string_view problem) {
  if (warned_.size() < kMostWarnings && warned_.emplace(problem).second) {
    warn_(fmt::format("{}: {}", printable(place()), problem));
  }
}

void ActionScript::check_field(std::string_view name, std::string_view value) {
  const auto has = [&](std::string_view word) { return name.find(word) != std::string_view::npos; };
  if (takes_controls() && (has("mouse") || has("scroll") || has("wheel") || has("button") ||
                           name == "dx" || name == "dy")) {
    warn(quote(name) +
         " is not read; keys go under action, and the mouse under mouse_x, mouse_y and scroll");
  }
  const std::optional<double> number = is_counter_name(name) ? parse_number(value) : std::nullopt;
  if (!number) return;
  auto [entry, is_new] = counters_.try_emplace(std::string(name), Counter{*number});
  Counter& counter = entry->second;
  // Going back to the first value starts another episode.
  if (!is_new && *number != counter.first && sequence_.size() > counter.steps) {
    const double pace =
        (*number - counter.last) / static_cast<double>(sequence_.size() - counter.steps);
    const bool is_clock = std::ranges::count(kClockNames, name) > 0;
    if (counter.pace == 0) counter.pace = pace;
    // A model that takes keys makes several frames a step, so its frames count at any steady pace.
    const double expected = is_clock || (takes_controls() && has("frame")) ? counter.pace : 1;
    if (std::abs(pace - expected) > (is_clock ? 0.75 * std::abs(expected) : 0)) {
      warn(
          fmt::format("the steps have gaps or are out of order, going by {}, but each row is "
                      "played as one step; "
                      "write a row for every step, or a repeat such as 2*10",
                      quote(name)));
    }
  }
  counter.last = *number;
  counter.steps = sequence_.size();
}

bool ActionScript::is_script(std::string_view line) const {
  try {
    return ActionScript(space_, "").add_line(line) > 0;
  } catch (const InputError&) {
    return false;
  }
}

Action ActionScript::action(std::string_view word) const {
  if (takes_controls()) return placed(*this, [&] { return parse_controls(word, space_); });
  if (takes_vectors()) return placed(*this, [&] { return parse_vector(word, space_.range); });
  if (const auto id = parse_integer(word)) {
    // "up*1,000" would otherwise pass as up*1 and action 0.
    if (word.size() == 3 && word[0] == '0' && word[1] != '.') {
      fail(quote(word) + " looks like part of a number; write numbers without separators");
    }
    if (*id >= 0 && *id < std::min(space_.count, kMostIds)) return {static_cast<int32_t>(*id)};
    fail(fmt::format("there is no action {}; {}", *id, choices()));
  }
  if (const auto named = ids_.find(lower_case(word)); named != ids_.end()) return {named->second};
  const std::vector<std::string_view> names(space_.names.begin(), space_.names.end());
  if (const auto nearest = nearest_word(word, names)) {
    fail(fmt::format("unknown action {}; did you mean {}?", quote(word), quote(*nearest)));
  }
  const bool first_in_file = plain_file_ && sequence_.size() == 0;
  fail(fmt::format(
      "unknown action {}; {}{}", quote(word), choices(),
      first_in_file ? "\nStart a title with '#'. A CSV needs a column named 'action'." : ""));
}

Action ActionScript::controls(const Node& object, bool ignore_other_keys) const {
  return placed(*this, [&] { return read_controls(object, space_, ignore_other_keys); });
}

void ActionScript::add(const Action& action, uint64_t repeats) {
  if (repeats > kMaxActionSteps - sequence_.size()) fail_too_long();
  if (takes_vectors() && !space_.range.contains(action.controls)) {
    warn("an action lies outside the range that the model was trained on, and is clamped to it");
  }
  sequence_.append(action, repeats);
  if (sequence_.runs().size() > kMaxActionRuns) {
    fail(fmt::format("the action changes more than the limit of {} times", kMaxActionRuns));
  }
}

void ActionScript::add_vector(const std::vector<double>& numbers) {
  add(placed(*this, [&] { return checked_vector(numbers, space_.range); }));
}

size_t ActionScript::add_line(std::string_view line) {
  line = line.substr(0, line.find('#'));
  for (size_t entries = 0;; ++entries) {
    skip(line, kSeparators);
    if (line.empty()) return entries;
    const std::string_view word = take_word(line);
    if (word.empty()) fail("'*' needs an action before it, as in 2*10");
    const Action chosen = listed_ == nullptr ? action(word) : Action();
    skip(line, " \t");
    const bool is_repeated = line.starts_with('*');
    const uint64_t repeats = is_repeated ? take_repeats(line) : 1;
    add(chosen, repeats);
    if (listed_ == nullptr) continue;
    listed_->emplace_back(number_,
                          is_repeated ? fmt::format("{}*{}", word, repeats) : std::string(word));
  }
}

void ActionScript::add_lines(std::string_view text, bool from_file) {
  plain_file_ = from_file;
  // A line of numbers alone is one vector, as np.savetxt writes it. Only an action of one number
  // may have a whole script of them on a single line.
  const bool has_rows =
      takes_vectors() &&
      (space_.range.size() > 1 || (from_file && trim(text).find('\n') != std::string_view::npos));
  for (size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    if (from_file) move_to(":", number);
    if (const auto row = has_rows ? numbers_in(line.substr(0, line.find('#'))) : std::nullopt) {
      add_vector(*row);
    } else {
      add_line(line);
    }
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
}

void ActionScript::add_cell(std::string_view cell) {
  if (add_line(cell) != 1) fail("expected one action, found " + quote(cell));
}

ActionSequence ActionScript::finish() {
  move_to("", 0);
  if (sequence_.size() == 0) fail("holds no actions");
  return std::move(sequence_);
}

std::string_view ActionScript::take_word(std::string_view& text) const {
  size_t end = text.find_first_of(kWordEnds);
  // The comma and blanks of "mouse(12, 0)" do not end a word.
  const std::string_view openers = takes_vectors() ? "([" : takes_controls() ? "(" : "";
  for (size_t open = 0; (open = text.substr(0, end).find_first_of(openers, open)) < end;) {
    open = text.find(text[open] == '(' ? ')' : ']', open);
    if (open > end) end = text.find_first_of(kWordEnds, open);
  }
  const std::string_view word = text.substr(0, end);
  text.remove_prefix(word.size());
  return word;
}

uint64_t ActionScript::take_repeats(std::string_view& text) const {
  text.remove_prefix(1);
  skip(text, " \t");
  const std::string_view word = take_word(text);
  if (parse_number(word).value_or(0) > static_cast<double>(kMaxActionSteps)) fail_too_long();
  const auto repeats = parse_integer(word);
  // "1.000" is a thousand in much of the world.
  if (!repeats || *repeats < 0 || word.ends_with(".000")) {
    fail("expected a whole number of repeats after '*', found " + quote(word));
  }
  return static_cast<uint64_t>(*repeats);
}

void ActionScript::fail_too_long() const {
  fail(fmt::format("more than the limit of {} steps; the last action holds without a repeat",
                   kMaxActionSteps));
}

std::string ActionScript::choices() const {
  std::string ids = space_.count == ActionSpace::kUnknownCount
                        ? fmt::format("use an id from 0, below {}", kMostIds)
                        : fmt::format("use an id from 0 to {}", space_.count - 1);
  if (space_.names.empty()) return ids + " (the config names no actions)";
  const auto shown = std::span(space_.names).first(std::min<size_t>(space_.names.size(), 12));
  return printable(fmt::format("{} or a name: {}{}", ids, fmt::join(shown, ", "),
                               shown.size() < space_.names.size() ? ", ..." : ""));
}

bool is_usable_action_name(std::string_view name) {
  const std::string lower = lower_case(name);
  return !name.empty() && name.find_first_of(kWordEnds) == std::string_view::npos &&
         name.find_first_of("[{") == std::string_view::npos && printable(name) == name &&
         !parse_number(name) && lower != "action" && lower != "actions";
}

}  // namespace worldgen::io
