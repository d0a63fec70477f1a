#include "io/input/actions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "io/input/action_table.h"
#include "io/input/controls_text.h"
#include "io/input/document.h"
#include "io/input/file.h"
#include "io/input/limits.h"
#include "io/input/npy.h"
#include "io/input/text.h"

namespace worldgen::io {
namespace {

namespace fs = std::filesystem;

// Spreadsheets and Python put quotes around entries, so these count as separators.
constexpr std::string_view kSeparators = " \t\n\r,;\"'";
constexpr std::string_view kWordEnds = " \t\n\r,;\"'*#";

// Turns entries into a sequence, and knows where it is for errors.
class Collector {
 public:
  Collector(const ActionSpace& space, std::string_view source) : space_(space), source_(source) {}

  // The place is shown as source + label + number.
  void move_to(std::string_view label, size_t number) {
    label_ = label;
    number_ = number;
  }

  [[noreturn]] void fail(std::string_view problem) const {
    refuse(number_ == 0 ? std::string(source_) : fmt::format("{}{}{}", source_, label_, number_),
           problem);
  }

  bool takes_controls() const { return space_.buttons > 0; }

  // Gives an error of read(source, buttons) its place.
  template <typename Read, typename Source>
  Action controls(const Read& read, const Source& source) const {
    try {
      return {0, read(source, space_.buttons)};
    } catch (const InputError& error) {
      fail(error.what());
    }
  }

  Action action(std::string_view word) const {
    if (takes_controls()) return controls(parse_controls, word);
    if (const auto id = parse_integer(word)) {
      // "up*1,000" would otherwise pass as up*1 and action 0.
      if (word.size() == 3 && word[0] == '0' && word[1] != '.') {
        fail(quote(word) + " looks like part of a number; write numbers without separators");
      }
      if (*id >= 0 && *id < space_.count) return {static_cast<int32_t>(*id)};
      fail(fmt::format("there is no action {}; {}", *id, choices()));
    }
    const std::string lower = lower_case(word);
    for (size_t id = 0; id < space_.names.size(); ++id) {
      const std::string& name = space_.names[id];
      if (name.size() == word.size() && lower_case(name) == lower)
        return {static_cast<int32_t>(id)};
    }
    const std::vector<std::string_view> names(space_.names.begin(), space_.names.end());
    if (const auto nearest = nearest_word(word, names)) {
      fail(fmt::format("unknown action {}; did you mean {}?", quote(word), quote(*nearest)));
    }
    const bool first_in_file = plain_file_ && sequence_.size() == 0;
    fail(fmt::format(
        "unknown action {}; {}{}", quote(word), choices(),
        first_in_file ? "\nStart a title with '#'. A CSV needs a column named 'action'." : ""));
  }

  void add(Action action, uint64_t repeats = 1) {
    if (repeats > kMaxActionSteps - sequence_.size()) fail_too_long();
    sequence_.append(action, repeats);
    if (sequence_.runs().size() > kMaxActionRuns) {
      fail(fmt::format("the action changes more than the limit of {} times", kMaxActionRuns));
    }
  }

  // Returns how many entries there were.
  size_t add_line(std::string_view line) {
    line = line.substr(0, line.find('#'));
    for (size_t entries = 0;; ++entries) {
      skip(line, kSeparators);
      if (line.empty()) return entries;
      const std::string_view word = take_word(line);
      if (word.empty()) fail("'*' needs an action before it, as in 2*10");
      const Action chosen = action(word);
      skip(line, " \t");
      add(chosen, line.starts_with('*') ? take_repeats(line) : 1);
    }
  }

  void add_lines(std::string_view text, bool from_file) {
    plain_file_ = from_file;
    for (size_t number = 1; !text.empty(); ++number) {
      const std::string_view line = text.substr(0, text.find('\n'));
      if (from_file) move_to(":", number);
      add_line(line);
      text.remove_prefix(std::min(line.size() + 1, text.size()));
    }
  }

  void add_cell(std::string_view cell) {
    if (add_line(cell) != 1) fail("expected one action, found " + quote(cell));
  }

  ActionSequence finish() {
    move_to("", 0);
    if (sequence_.size() == 0) fail("holds no actions");
    return std::move(sequence_);
  }

 private:
  static void skip(std::string_view& text, std::string_view characters) {
    text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
  }

  std::string_view take_word(std::string_view& text) const {
    size_t end = text.find_first_of(kWordEnds);
    // The comma and blanks of "mouse(12, 0)" do not end a word.
    for (size_t open = 0; takes_controls() && (open = text.substr(0, end).find('(', open)) < end;) {
      open = text.find(')', open);
      if (open > end) end = text.find_first_of(kWordEnds, open);
    }
    const std::string_view word = text.substr(0, end);
    text.remove_prefix(word.size());
    return word;
  }

  uint64_t take_repeats(std::string_view& text) const {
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

  [[noreturn]] void fail_too_long() const {
    fail(fmt::format("more than the limit of {} steps; the last action holds without a repeat",
                     kMaxActionSteps));
  }

  std::string choices() const {
    std::string ids = space_.count == std::numeric_limits<int>::max()
                          ? "use an id from 0"
                          : fmt::format("use an id from 0 to {}", space_.count - 1);
    if (space_.names.empty()) return ids + " (the config names no actions)";
    const auto shown = std::span(space_.names).first(std::min<size_t>(space_.names.size(), 12));
    return printable(fmt::format("{} or a name: {}{}", ids, fmt::join(shown, ", "),
                                 shown.size() < space_.names.size() ? ", ..." : ""));
  }

  const ActionSpace& space_;
  std::string_view source_, label_;
  size_t number_ = 0;
  bool plain_file_ = false;
  ActionSequence sequence_;
};

bool is_json(std::string_view text) {
  return trim(text).starts_with('[') || trim(text).starts_with('{');
}

void collect_json(std::string_view text, const std::string& source, Collector& actions) {
  const Node root = parse_json(text, source);
  size_t number = 0;
  for (const Node& item : (root.is_map() ? root.at("actions") : root).items()) {
    actions.move_to(": entry ", ++number);
    const Node* value = item.is_map() ? item.find("action") : &item;
    if (value == nullptr && actions.takes_controls()) {
      actions.add(actions.controls(read_controls, item));
      continue;
    }
    if (value == nullptr || !value->is_scalar()) {
      actions.fail(actions.takes_controls() ? R"(expected "W+SHIFT" or {"buttons": [87, 16]})"
                                            : "expected an action's id or name");
    }
    actions.add_cell(value->text());
  }
}

void collect_npy(const fs::path& path, Collector& actions) {
  if (actions.takes_controls()) {
    refuse(path, "holds action ids, but this model takes keys; give a script, CSV or JSON");
  }
  const NpyFile array(path);
  if (std::ranges::count_if(array.shape(), [](int64_t extent) { return extent > 1; }) > 1) {
    refuse(path, fmt::format("has the shape {}; expected [steps], with one id for each",
                             shape_text(array.shape())));
  }
  std::vector<float> ids;
  for (size_t first = 0; first < array.size(); first += ids.size()) {
    ids.resize(std::min<size_t>(array.size() - first, 1 << 16));
    array.read(first, ids);
    for (size_t i = 0; i < ids.size(); ++i) {
      actions.move_to(": entry ", first + i + 1);
      actions.add(actions.action(fmt::to_string(ids[i])));
    }
  }
}

void collect_text(const fs::path& path, const ActionSpace& space, Collector& actions) {
  const std::string source = path.string();
  const std::string bytes = read_bytes(path, kMaxActionFileBytes);
  if (bytes.starts_with("PK\3\4")) {
    refuse(path, "is a spreadsheet, .npz or other zip archive; save the actions as CSV or .npy");
  }
  const std::string text = decode_text(bytes, source);
  if (is_json(text)) return collect_json(text, source, actions);

  const auto is_script = [&](std::string_view line) {
    try {
      return Collector(space, "").add_line(line) > 0;
    } catch (const InputError&) {
      return false;
    }
  };
  const bool is_table =
      ActionTable{text, source, is_script}.for_each_cell([&](std::string_view cell, size_t line) {
        actions.move_to(":", line);
        actions.add_cell(cell);
      });
  if (!is_table) actions.add_lines(text, true);
}

bool looks_like_path(std::string_view text) {
  const std::string extension = lower_case(fs::path(text).extension().string());
  return text.find('/') != std::string_view::npos ||
         (extension.size() > 1 && extension[1] >= 'a' && extension[1] <= 'z');
}

}  // namespace

void ActionSequence::append(Action action, uint64_t repeats) {
  if (repeats == 0) return;
  if (runs_.empty() || runs_.back().action != action) runs_.push_back({action, size()});
  runs_.back().end += repeats;
}

Action ActionSequence::at(uint64_t step) const {
  if (runs_.empty()) return {};
  return std::ranges::upper_bound(runs_, std::min(step, size() - 1), {}, &Run::end)->action;
}

ActionSequence load_actions(const std::string& file_or_script, const ActionSpace& space,
                            const fs::path& folder) {
  const fs::path path = folder / file_or_script;
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::exists(status) && !fs::is_directory(status)) return read_actions(path, space);
  try {
    return parse_actions(file_or_script, space);
  } catch (const InputError&) {
    if (!looks_like_path(file_or_script)) throw;
  }
  return read_actions(path, space);  // to say what is wrong with it as a file
}

ActionSequence read_actions(const fs::path& path, const ActionSpace& space) {
  const std::string source = path.string();
  Collector actions(space, source);
  std::error_code ignored;
  if (fs::is_regular_file(path, ignored) && MappedFile(path).bytes().starts_with(kNpyMagic)) {
    collect_npy(path, actions);
  } else {
    collect_text(path, space, actions);
  }
  return actions.finish();
}

ActionSequence parse_actions(std::string_view script, const ActionSpace& space,
                             std::string_view source) {
  Collector actions(space, source);
  if (is_json(script)) {
    collect_json(script, std::string(source), actions);
  } else {
    actions.add_lines(script, false);
  }
  return actions.finish();
}

Action parse_action(std::string_view word, const ActionSpace& space, std::string_view place) {
  return Collector(space, place).action(word);
}

std::string action_text(const Action& action, const ActionSpace& space) {
  return space.buttons > 0 ? controls_text(action.controls) : std::to_string(action.id);
}

bool is_usable_action_name(std::string_view name) {
  const std::string lower = lower_case(name);
  return !name.empty() && name.find_first_of(kWordEnds) == std::string_view::npos &&
         name.find_first_of("[{") == std::string_view::npos && printable(name) == name &&
         !parse_number(name) && lower != "action" && lower != "actions";
}

}  // namespace worldgen::io
