#include "io/actions/actions.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "io/actions/action_script.h"
#include "io/actions/action_table.h"
#include "io/actions/action_vectors.h"
#include "io/actions/controls_text.h"
#include "io/base/document.h"
#include "io/base/file.h"
#include "io/base/limits.h"
#include "io/base/text.h"
#include "io/base/zip_archive.h"
#include "io/tensors/npy.h"
#include "io/tensors/pickle.h"
#include "io/tensors/torch_archive.h"

namespace worldgen::io {
namespace {

namespace fs = std::filesystem;

bool is_json(std::string_view text) {
  return trim(text).starts_with('[') || trim(text).starts_with('{');
}

// An id, a name, keys as text or as fields, or any of those under "action" among other fields.
void add_entry(const Node& item, ActionScript& actions) {
  const Node* value = item.is_map() ? item.find("action") : &item;
  std::string terms;  // the controls that are given as fields
  if (item.is_map()) {
    bool only_known = true;
    for (const Node& field : item.entries()) {
      if (is_control_key(field.key(), actions.space())) continue;
      const std::string name = folded_key(field.key());
      actions.check_field(name, field.is_scalar() ? field.text() : "");
      only_known = only_known && is_counter_name(name);
    }
    // Without an action, an unknown key is likely a misspelt control.
    if (actions.takes_controls())
      terms = controls_text(actions.controls(item, only_known || value != nullptr).controls) + '+';
  }
  if (actions.takes_controls() && (value == nullptr || value->is_map())) {
    return actions.add_cell(
        terms + controls_text(value == nullptr ? Controls() : actions.controls(*value).controls));
  }
  if (actions.takes_vectors() && (value == nullptr || !value->is_scalar())) {
    if (value == nullptr || !value->is_list())
      actions.fail(R"(expected a list of numbers, or one under "action")");
    std::vector<double> numbers;
    for (const Node& number : value->items()) {
      const auto parsed = number.is_scalar() ? parse_number(number.text()) : std::nullopt;
      if (!parsed) actions.fail("expected a list of numbers, such as [0.5, -1]");
      numbers.push_back(*parsed);
    }
    return actions.add_vector(numbers);
  }
  if (value == nullptr || !value->is_scalar()) {
    actions.fail(actions.takes_controls()
                     ? R"(expected "W+SHIFT" or {"buttons": [87, 16]})"
                     : "expected an action's id or name; for one-hot rows, take their argmax");
  }
  actions.add_cell((terms == "idle+" ? "" : terms) + value->text());
}

// One whole value on the first line, and another object after it.
bool is_json_lines(std::string_view text) {
  const std::string_view first = trim(text).substr(0, trim(text).find('\n'));
  return first.starts_with('{') && trim(trim(text).substr(first.size())).starts_with('{') &&
         nlohmann::json::accept(first);
}

void collect_json_lines(std::string_view text, ActionScript& actions) {
  for (size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (trim(line).empty()) continue;
    actions.move_to(":", number);
    Node entry;
    try {
      entry = parse_json(line, "");
    } catch (const InputError& error) {
      const std::string_view message = error.what();
      actions.fail(message.substr(message.find(": ") + 2));  // without its place in the line
    }
    add_entry(entry, actions);
  }
}

void collect_json(std::string_view text, const std::string& source, ActionScript& actions) {
  if (is_json_lines(text)) return collect_json_lines(text, actions);
  const Node root = parse_json(text, source);
  const auto is_field = [&](const Node& field) {
    return folded_key(field.key()) == "action" ? !field.is_list() || actions.takes_vectors()
                                               : is_control_key(field.key(), actions.space());
  };
  if (root.is_map() && std::ranges::any_of(root.entries(), is_field)) {
    if (root.find("actions") == nullptr) return add_entry(root, actions);  // JSON Lines of one line
    for (const Node& field : root.entries()) actions.check_field(folded_key(field.key()), "");
  }
  size_t number = 0;
  for (const Node& item : (root.is_map() ? root.at("actions") : root).items()) {
    actions.move_to(": entry ", ++number);
    add_entry(item, actions);
  }
}

using ReadElements = std::function<void(size_t first, std::span<float>)>;

void collect_vectors(const Shape& shape, const ReadElements& read, ActionScript& actions) {
  const int size = actions.space().range.size();
  if (shape.size() == 1 ? size != 1 : shape.size() != 2 || shape[1] != size) {
    actions.fail(fmt::format("has the shape {}; expected [steps, {}]", shape_text(shape), size));
  }
  std::vector<float> row(size);
  for (int64_t step = 0; step < shape[0]; ++step) {
    actions.move_to(": row ", step + 1);
    read(step * size, row);
    actions.add_vector({row.begin(), row.end()});
  }
}

void collect_elements(const Shape& shape, const ReadElements& read, ActionScript& actions) {
  if (actions.takes_vectors()) return collect_vectors(shape, read, actions);
  if (actions.takes_controls())
    actions.fail("holds action ids, but this model takes keys; give a script, CSV or JSON");
  if (std::ranges::count_if(shape, [](int64_t extent) { return extent > 1; }) > 1) {
    actions.fail(
        fmt::format("has the shape {}; expected [steps], with one id for each; for one-hot rows, "
                    "save their argmax",
                    shape_text(shape)));
  }
  const auto size = static_cast<size_t>(element_count(shape));
  std::vector<float> ids;
  for (size_t first = 0; first < size; first += ids.size()) {
    ids.resize(std::min<size_t>(size - first, 1 << 16));
    read(first, ids);
    for (size_t i = 0; i < ids.size(); ++i) {
      actions.move_to(": entry ", first + i + 1);
      actions.add(actions.action(fmt::to_string(ids[i])));
    }
  }
}

// False if it is neither .npy nor from torch.save.
bool collect_array(const fs::path& path, ActionScript& actions) {
  const MappedFile file(path);
  if (file.bytes().starts_with(kNpyMagic)) {
    const NpyFile array(path);
    collect_elements(
        array.shape(), [&](size_t first, auto ids) { array.read(first, ids); }, actions);
    return true;
  }
  constexpr std::string_view kAdvice = "save the ids alone, with np.save('actions.npy', ids)";
  if (is_bare_pickle(file.bytes()))
    actions.fail(fmt::format("is a pickle, or in PyTorch's format from before 1.6; {}", kAdvice));
  if (!file.bytes().starts_with("PK\3\4") || !ZipArchive(path).find_by_suffix("/data.pkl"))
    return false;
  const std::optional<Tensor> tensor = read_torch_tensor(path, "actions");
  if (!tensor) actions.fail(fmt::format("is a PyTorch file, but not of one tensor; {}", kAdvice));
  collect_elements(
      tensor->shape(), [&](size_t first, auto ids) { tensor->read_floats(first, ids); }, actions);
  return true;
}

// Text that fails as a script may be something else, below a line that hides what it is.
void refuse_if_wrapped(std::string_view text, ActionScript& actions) {
  for (size_t number = 1; number <= kMaxTitleLines + 1 && !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    actions.move_to(":", number);
    if (trim(line).starts_with("```")) actions.fail("remove the Markdown fence, the ``` lines");
    if (is_json(line)) {
      actions.fail("this looks like JSON, which takes no comment or title; remove the lines above");
    }
  }
}

void collect_decoded(std::string_view text, const std::string& source, ActionScript& actions) {
  if (is_json(text)) return collect_json(text, source, actions);
  if (add_table(text, actions)) return;
  try {
    actions.add_lines(text, true);
  } catch (const InputError&) {
    refuse_if_wrapped(text, actions);
    throw;
  }
}

void collect_text(const fs::path& path, ActionScript& actions) {
  const std::string source = path.string();
  std::string text = read_bytes(path, kMaxActionFileBytes);
  if (text.starts_with("PK\3\4")) {
    refuse(path, "is a spreadsheet, .npz or other zip archive; save the actions as CSV or .npy");
  }
  decode_text(text, source).swap(text);  // frees the bytes before the actions grow
  collect_decoded(text, source, actions);
}

// A slash beside a repeat count, as in "up*3/down", is a slip in a script.
bool looks_like_path(std::string_view text) {
  const auto has = [&](char mark) { return text.find(mark) != std::string_view::npos; };
  const std::string extension = lower_case(fs::path(text).extension().string());
  return (has('/') && !has('*')) ||
         (extension.size() > 1 && extension[1] >= 'a' && extension[1] <= 'z');
}

ActionSequence parse_script(std::string_view script, const ActionSpace& space,
                            std::string_view source, const Warn& warn) {
  ActionScript actions(space, source, warn);
  if (is_json(script)) {
    collect_json(script, std::string(source), actions);
  } else {
    actions.add_lines(script, false);
  }
  return actions.finish();
}

}  // namespace

void ActionSequence::append(const Action& action, uint64_t repeats) {
  if (repeats == 0) return;
  if (runs_.empty() || runs_.back().action() != action)
    runs_.push_back({action.controls, static_cast<uint64_t>(action.id), size()});
  runs_.back().end += repeats;
}

Action ActionSequence::at(uint64_t step) const {
  if (runs_.empty()) return {};
  return std::ranges::upper_bound(runs_, std::min(step, size() - 1), {},
                                  [](const Run& run) -> uint64_t { return run.end; })
      ->action();
}

ActionSequence load_actions(const std::string& file_or_script, const ActionSpace& space,
                            const fs::path& folder, const Warn& warn) {
  const fs::path path = folder / file_or_script;
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::exists(status) && !fs::is_directory(status)) return read_actions(path, space, warn);
  try {
    return parse_script(file_or_script, space, "action script", warn);
  } catch (const InputError&) {
    if (!looks_like_path(file_or_script)) throw;
  }
  return read_actions(path, space);  // to say what is wrong with it as a file
}

ActionSequence read_actions(const fs::path& path, const ActionSpace& space, const Warn& warn) {
  const std::string source = path.string();
  ActionScript actions(space, source, warn);
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored) || !collect_array(path, actions))
    collect_text(path, actions);
  return actions.finish();
}

ActionSequence parse_actions(std::string_view script, const ActionSpace& space,
                             std::string_view source) {
  return parse_script(script, space, source, ignore_warning);
}

std::vector<std::pair<size_t, std::string>> list_entries(std::string_view text) {
  const ActionSpace space = {.count = 0, .names = {}};
  ActionScript actions(space, "actions");
  std::vector<std::pair<size_t, std::string>> entries;
  actions.list_into(entries);
  collect_decoded(text, "actions", actions);
  return entries;
}

Action parse_action(std::string_view word, const ActionSpace& space, std::string_view place) {
  return ActionScript(space, place).action(word);
}

std::string action_text(const Action& action, const ActionSpace& space) {
  if (!space.range.empty()) return vector_text(action.controls);
  return space.buttons > 0 ? controls_text(action.controls) : std::to_string(action.id);
}

}  // namespace worldgen::io
