#include "apps/batch/matrix.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <limits>

#include "apps/jobs/short_names.h"
#include "core/base/error.h"
#include "io/base/text.h"

namespace worldgen::apps {
namespace {

constexpr size_t kMaxAxes = 32;
constexpr std::array<std::string_view, 9> kFileKeys = {"config", "weights", "model-dir",
                                                       "prompt", "resume",  "noise",
                                                       "pilot",  "actions", "prompt-actions"};

std::string canonical(std::string_view key) {
  std::string name = io::folded_key(key);
  std::ranges::replace(name, '_', '-');
  return name == "seeds" ? "seed" : name;
}

Axis::Value value_of(const std::string& text) {
  const Json number = io::parse_number(text) ? Json::parse(text, nullptr, false) : Json();
  return {nullptr, text, text, number.is_number() ? number : Json(text)};
}

// Null leaves the option out, and a list is what the option takes as one.
Axis::Value value_of(const io::Node& node) {
  if (node.is_null()) return {&node, "", "none", nullptr};
  Axis::Value value =
      node.is_list() ? Axis::Value{nullptr, "", "", Json::array()} : value_of(node.text());
  value.node = &node;
  if (!node.is_list()) return value;
  for (const io::Node& item : node.items()) {
    value.text += (value.json.empty() ? "" : ",") + item.text();
    value.json.push_back(value_of(item.text()).json);
  }
  value.name = value.text;
  return value;
}

std::vector<Axis::Value> seeds_of(const io::Node& node, bool may_be_one) {
  std::vector<Axis::Value> seeds;
  const auto add = [&seeds](uint64_t seed) {
    seeds.push_back({nullptr, std::to_string(seed), std::to_string(seed), seed});
  };
  if (node.is_list()) {
    for (const io::Node& item : node.items()) add(item.unsigned_integer());
  } else if (node.is_map()) {
    const std::vector<std::string> unknown =
        node.unknown_keys(std::array<std::string_view, 2>{"from", "count"});
    if (!unknown.empty()) throw InputError(unknown.front());
    const io::Node* from = node.find("from");
    const uint64_t first = from == nullptr ? 0 : from->unsigned_integer();
    const auto count = static_cast<uint64_t>(node.at("count").integer(1, kMaxJobs));
    if (count - 1 > std::numeric_limits<uint64_t>::max() - first) {
      node.fail("the range passes the largest seed");
    }
    for (uint64_t i = 0; i < count; ++i) add(first + i);
  } else {
    if (!may_be_one) node.fail("expected a list, or a range such as {from: 0, count: 16}");
    add(node.unsigned_integer());
  }
  return seeds;
}

void name_files(std::vector<Axis::Value>& values) {
  std::vector<std::filesystem::path> paths;
  std::vector<Axis::Value*> files;
  for (Axis::Value& value : values) {
    if (!value.json.is_string() || value.text.find_first_of("*,") != std::string::npos) continue;
    paths.emplace_back(value.text);
    files.push_back(&value);
  }
  const std::vector<std::string> names = short_names(paths);
  for (size_t i = 0; i < files.size(); ++i) files[i]->name = names[i];
}

// A list of values, values by their names, or a single one.
std::vector<Axis::Value> values_of(const io::Node& node, std::string_view key) {
  if (key == "seed") return seeds_of(node, true);
  std::vector<Axis::Value> values;
  if (node.is_map()) {
    for (const io::Node& entry : node.entries()) {
      values.push_back(value_of(entry));
      values.back().name = entry.key();
    }
    if (node.find("count") != nullptr && node.entries().size() <= (node.find("from") ? 2 : 1))
      node.fail("only seeds take a range; list the values");
    return values;
  }
  for (const io::Node& item : node.is_scalar() ? std::span(&node, 1) : node.items())
    values.push_back(value_of(item));
  if (std::ranges::count(kFileKeys, key) > 0) name_files(values);
  return values;
}

// The map's `seed` or `seeds`, if it has one.
const io::Node* seed_node(const io::Node& map) {
  const io::Node *one = map.find("seed"), *many = map.find("seeds");
  if (one != nullptr && many != nullptr) many->fail("give seed or seeds, not both");
  return one != nullptr ? one : many;
}

std::vector<Axis::Value> own_seeds(const io::Node& node) {
  const bool is_one = io::folded_key(node.key()) == "seed";
  if (is_one) node.unsigned_integer();
  return seeds_of(node, is_one);
}

size_t longest_of(const Axis& axis) {
  size_t longest = 0;
  for (const Axis::Value& value : axis.values)
    longest = std::max({longest, value.text.size(), value.name.size()});
  return longest;
}

}  // namespace

std::string MatrixPoint::Coordinate::label() const {
  const bool is_bare = io::parse_number(value->name) || value->json.is_null();
  return is_bare ? fmt::format("{} {}", axis->key, value->name) : value->name;
}

const MatrixPoint::Coordinate* MatrixPoint::find(std::string_view key) const {
  const std::string wanted = canonical(key);
  const auto found = std::ranges::find_if(
      coordinates, [&](const Coordinate& each) { return canonical(each.axis->key) == wanted; });
  return found == coordinates.end() ? nullptr : &*found;
}

Json MatrixPoint::values() const {
  Json json;
  for (const auto& [axis, value] : coordinates) {
    if (axis->is_in_matrix) json[axis->key] = value->json;
  }
  return json;
}

Matrix::Matrix(const io::Node& job, const io::Node* defaults,
               std::span<const std::string_view> options, const Flags& flags) {
  const auto own_value = [](const io::Node& map, const std::string& key) {
    return key == "seed" ? seed_node(map) : map.find(key);
  };
  for (const io::Node* map : {&job, defaults}) {
    const io::Node* matrix = map == nullptr ? nullptr : map->find("matrix");
    if (matrix == nullptr) continue;
    if (matrix->entries().size() > kMaxAxes)
      matrix->fail(fmt::format("has more than the limit of {} keys", kMaxAxes));
    seed_node(*matrix);
    for (const io::Node& entry : matrix->entries()) {
      const std::string key = canonical(entry.key());
      if (has(key)) continue;  // the job's matrix beats that of the defaults
      if (key == "batch" || key == "grid" || key == "matrix")
        entry.fail("a matrix cannot vary this");
      const bool is_option = std::ranges::count(options, key) > 0;
      if (is_option && own_value(*map, key) != nullptr)
        entry.fail("this is also set beside the matrix; keep one");
      Axis axis = {is_option ? key : io::lower_case(io::trim(entry.key())), &entry, is_option};
      const io::Node* own = is_option ? own_value(job, key) : nullptr;
      if (flags.contains(key) && is_option && key != "model-dir") {  // to which a flag adds
        axis.values = {value_of(flags.at(key))};
      } else if (own != nullptr) {
        axis.values = key == "seed" ? own_seeds(*own) : std::vector{value_of(*own)};
      } else {
        axis.values = values_of(entry, key);
      }
      if (axis.values.size() == 1 && !entry.is_map() && std::ranges::count(kFileKeys, key) > 0)
        name_files(axis.values);
      add(std::move(axis));
    }
  }
  for (const io::Node* map : {&job, defaults}) {
    const io::Node* seeds = map == nullptr || has("seed") ? nullptr : seed_node(*map);
    if (seeds != nullptr) add({"seed", seeds, true, false, own_seeds(*seeds)});
  }
}

bool Matrix::has(std::string_view key) const {
  return std::ranges::any_of(axes_,
                             [key](const auto& axis) { return canonical(axis->key) == key; });
}

void Matrix::add(Axis axis) {
  if (axis.values.empty()) axis.node->fail("the list is empty");
  size_ *= axis.values.size();
  if (size_ > kMaxJobs) {
    axis.node->fail(
        fmt::format("with this key the job expands to {} jobs or more, and a file may "
                    "have {}; split it",
                    size_, kMaxJobs));
  }
  axes_.push_back(std::make_shared<const Axis>(std::move(axis)));
}

MatrixPoint Matrix::at(size_t index) const {
  MatrixPoint point;
  size_t period = size_;
  for (const auto& axis : axes_) {
    period /= axis->values.size();
    point.coordinates.push_back({axis, &axis->values[index / period % axis->values.size()]});
  }
  return point;
}

size_t Matrix::longest_value() const {
  size_t longest = 0;
  for (const auto& axis : axes_) longest = std::max(longest, longest_of(*axis));
  return longest;
}

size_t Matrix::value_bytes() const {
  size_t bytes = 0;
  for (const auto& axis : axes_) bytes += longest_of(*axis);
  return bytes;
}

}  // namespace worldgen::apps
