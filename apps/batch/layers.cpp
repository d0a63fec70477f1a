#include "apps/batch/layers.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "io/base/file.h"
#include "io/base/limits.h"
#include "io/base/text.h"

namespace worldgen::apps {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 5> kOutputKeys = {"output", "save-state", "save-actions",
                                                         "dump-attention", "grid"};
constexpr std::array<std::string_view, 4> kRepeatedKeys = {"output", "model-dir", "text",
                                                           "switch-at"};

bool is_output(std::string_view key) { return std::ranges::count(kOutputKeys, key) > 0; }

// A name must not lead into another folder, or hold a frame's number or a placeholder.
std::string as_file_name(std::string name) {
  constexpr size_t kLongest = 100;
  size_t end = std::min(name.size(), kLongest);
  while (end > 0 && end < name.size() && (name[end] & 0xC0) == 0x80) --end;  // within a letter
  name.resize(end);
  if (name.find_first_not_of('.') == std::string::npos) name.assign(std::max<size_t>(end, 1), '_');
  std::ranges::replace_if(
      name, [](unsigned char c) { return c < ' ' || c == '/' || c == '%' || c == '{' || c == '}'; },
      '_');
  return name;
}

// Braces are a placeholder, unless they are in the name of a folder or an input that is there.
void refuse_placeholders(const io::Node& node, const OptionValue& value, bool of_output) {
  if (value.text.find('{') == std::string::npos) return;
  const fs::path whole = value.folder / io::with_home(value.text);
  fs::path path;
  for (const fs::path& part : whole) {
    path /= part;
    const std::string name = part.string();
    const size_t open = name.find('{'), close = name.find('}', open);
    std::error_code error;
    if (close == std::string::npos ||
        (of_output ? fs::is_directory(path, error) : fs::exists(path, error)))
      continue;
    node.fail(
        fmt::format("unknown placeholder {}; only {{seed}} and the keys of a job's matrix are "
                    "filled in",
                    io::quote(name.substr(open, close + 1 - open))));
  }
}

}  // namespace

const io::Node* Layers::find(std::string_view key) const {
  if (const auto* coordinate = point_.find(key);
      coordinate != nullptr && coordinate->axis->is_option) {
    const io::Node* node = coordinate->value->node;
    return node == nullptr || node->is_null() ? nullptr : node;
  }
  for (const io::Node* map : maps_) {
    if (const io::Node* node = map == nullptr ? nullptr : map->find(key)) return node;
  }
  return nullptr;
}

// What is filled in is not searched again.
std::string Layers::fill(const io::Node& node, std::string_view key) {
  std::string filled;
  std::string_view rest = node.text();
  for (size_t close = 0; (close = rest.find('}')) != rest.npos; rest.remove_prefix(close + 1)) {
    const size_t open = rest.rfind('{', close);
    const std::string_view name = open == rest.npos ? "" : rest.substr(open + 1, close - open - 1);
    const MatrixPoint::Coordinate* found = open == rest.npos ? nullptr : point_.find(name);
    const bool is_seed = name == "seed" && key != "text";
    if (is_seed && found == nullptr) node.fail("{seed} needs the job to have a seed or seeds");
    if (found == nullptr || (found->axis->key == "seed" && !is_seed)) {
      filled += rest.substr(0, close + 1);
      continue;
    }
    (is_output(key) ? in_outputs_ : in_inputs_).insert(found->axis.get());
    filled += rest.substr(0, open);
    filled += is_output(key) ? as_file_name(found->value->name) : found->value->text;
    if (filled.size() > io::kMaxYamlBytes) {
      node.fail(fmt::format("with its placeholders filled in, this passes the limit of {} MiB",
                            io::kMaxYamlBytes / io::kMiB));
    }
  }
  return filled += rest;
}

OptionValue Layers::value(const io::Node& node, std::string_view key) {
  OptionValue result = {fill(node, key), fmt::format("{}: {}", node.place(), key), folder_};
  if (key != "text") refuse_placeholders(node, result, is_output(key));
  has_outputs_ = has_outputs_ || is_output(key);
  return result;
}

// A list is an option that is repeated, but a list of actions is a script.
std::vector<OptionValue> Layers::file_values(std::string_view key) {
  const io::Node* node = find(key);
  if (node == nullptr) return {};
  const bool is_script = key.ends_with("actions") && key != "save-actions";
  if (!node->is_list() || (std::ranges::count(kRepeatedKeys, key) == 0 && !is_script))
    return {value(*node, key)};
  std::vector<OptionValue> items;
  for (const io::Node& item : node->items()) {
    if (is_script && !items.empty()) {
      items.back().text += ',' + value(item, key).text;
    } else {
      items.push_back(value(item, key));
    }
  }
  return items;
}

std::vector<OptionValue> Layers::values(std::string_view key) {
  std::vector<OptionValue> items = file_values(key);
  if (const auto flag = flags_.find(std::string(key)); flag != flags_.end()) {
    items.push_back({flag->second, "--" + flag->first});
  }
  return items;
}

void Layers::check_axes_are_used(std::span<const std::string_view> options) const {
  for (const auto& [axis, value] : point_.coordinates) {
    if (!axis->is_option && !in_inputs_.contains(axis.get())) {
      const auto nearest = io::nearest_word(axis->key, options);
      axis->node->fail(fmt::format("this is no option, and no input of the job has {}{}",
                                   io::quote('{' + axis->key + '}'),
                                   nearest ? fmt::format("; did you mean '{}'?", *nearest) : ""));
    }
    if (has_outputs_ && axis->is_in_matrix && axis->values.size() > 1 && !is_output(axis->key) &&
        !in_outputs_.contains(axis.get())) {
      axis->node->fail(fmt::format("its jobs would write the same file; put {} in the name",
                                   io::quote('{' + axis->key + '}')));
    }
  }
}

}  // namespace worldgen::apps
