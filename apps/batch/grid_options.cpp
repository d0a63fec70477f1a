#include "apps/batch/grid_options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <limits>

#include "core/base/error.h"
#include "io/base/text.h"

namespace worldgen::apps {
namespace {

constexpr size_t kMaxKeys = 32, kLongestLabel = 200;

std::vector<std::string> keys_of(const io::Node* node) {
  std::vector<std::string> keys;
  if (node == nullptr) return keys;
  for (const io::Node& item : node->is_list() ? node->items() : std::span(node, 1))
    keys.push_back(io::lower_case(item.text()));
  if (keys.size() > kMaxKeys)
    node->fail(fmt::format("has more than the limit of {} keys", kMaxKeys));
  return keys;
}

// Of a key that the job sets outside its matrix.
std::string plain_label(const std::string& key, const std::vector<OptionValue>& values) {
  if (values.empty()) return key + " default";
  const std::string& text = values.back().text;
  return io::parse_number(text) ? fmt::format("{} {}", key, text) : text;
}

}  // namespace

GridOptions::GridOptions(const io::Node& grid) : node(&grid), output(&grid) {
  if (!grid.is_map()) return;
  constexpr std::array<std::string_view, 6> kKeys = {"output", "rows",  "columns",
                                                     "labels", "truth", "truth-from"};
  // A figure that ignored a misspelt key would look right, and be wrong.
  const std::vector<std::string> unknown = grid.unknown_keys(kKeys);
  if (!unknown.empty()) throw InputError(unknown.front());
  output = grid.find("output");
  truth = grid.find("truth");
  rows = keys_of(grid.find("rows"));
  columns = keys_of(grid.find("columns"));
  const io::Node* wanted = grid.find("labels");
  labels =
      wanted != nullptr ? wanted->boolean() : !rows.empty() || !columns.empty() || truth != nullptr;
  if (const io::Node* from = grid.find("truth-from")) {
    if (truth == nullptr) from->fail("this needs truth, the footage to show");
    truth_from = from->integer(0, std::numeric_limits<int32_t>::max());
  }
}

TileOptions GridOptions::tile_for(Layers& job, const MatrixPoint& point,
                                  std::set<std::string>& found) const {
  std::set<const Axis*> placed;
  const auto label_for = [&](const std::vector<std::string>& keys) {
    std::vector<std::string> parts;
    for (const std::string& key : keys) {
      const MatrixPoint::Coordinate* coordinate = point.find(key);
      const auto values = coordinate != nullptr ? std::vector<OptionValue>() : job.values(key);
      if (coordinate != nullptr) placed.insert(coordinate->axis.get());
      if (coordinate != nullptr || !values.empty()) found.insert(key);
      parts.push_back(coordinate != nullptr ? coordinate->label() : plain_label(key, values));
    }
    return fmt::to_string(fmt::join(parts, ", "));
  };
  TileOptions tile = {label_for(rows), label_for(columns), "", {}};
  for (const MatrixPoint::Coordinate& coordinate : point.coordinates) {
    if (coordinate.axis->values.size() == 1 || placed.contains(coordinate.axis.get())) continue;
    tile.caption +=
        (tile.caption.empty() ? "" : ", ") + coordinate.label().substr(0, kLongestLabel);
  }
  if (truth != nullptr) tile.truth = job.value(*truth, "truth").path();
  return tile;
}

void GridOptions::check_all_found(const std::set<std::string>& found) const {
  for (const auto* keys : {&rows, &columns}) {
    for (const std::string& key : *keys) {
      if (!found.contains(key))
        node->fail(
            fmt::format("no job has the key {}, in its matrix or beside it", io::quote(key)));
    }
  }
}

}  // namespace worldgen::apps
