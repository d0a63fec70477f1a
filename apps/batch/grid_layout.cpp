#include "apps/batch/grid_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/base/error.h"
#include "io/base/text.h"

namespace worldgen::apps {
namespace {

constexpr int kGap = 2;  // even, so that tiles keep their place among 4:2:0 chroma samples
constexpr int kRows = 0, kColumns = 1;
constexpr const char* kTruthLabel = "true";

// The grid in cells, before it has pixels.
struct Table {
  struct Cell {
    std::array<int, 2> at;  // row and column
    size_t source = 0;
    std::string caption;
  };

  std::vector<Cell> cells;
  std::array<std::vector<std::string>, 2> headings;  // of the rows and columns, if they have keys
  bool has_captions = false;

  int extent(int axis) const {
    return 1 + std::ranges::max(cells, {}, [axis](const Cell& c) { return c.at[axis]; }).at[axis];
  }
};

bool is_video_name(const std::filesystem::path& path) {
  try {
    const io::Format format = io::format_of(path);
    return format != io::Format::kNpy && format != io::Format::kY4m;
  } catch (const InputError&) {
    return false;
  }
}

// About 1,024 pixels in all, and no tile larger than its own video would be.
int default_grid_scale(FrameShape grid, FrameShape tile) {
  const int side = std::max(grid.width, grid.height);
  if (side > 2048) return 1;
  return std::min(io::default_scale(tile), 2 * std::max(1, (512 + side / 2) / side));
}

// Large enough for every model's frames.
FrameShape tile_shape(std::span<const GridEntry> entries, bool has_labels) {
  FrameShape tile = entries.front().model.frame_shape();
  for (const GridEntry& entry : entries) {
    const FrameShape shape = entry.model.frame_shape();
    if (shape.channels > io::kMaxColourChannels) return shape;  // which is refused
    tile = {std::max(tile.height, shape.height), std::max(tile.width, shape.width),
            shape.channels == tile.channels && !has_labels ? tile.channels : 3};
  }
  return tile;
}

// A job that continues the same footage is compared with what follows its prompt.
TrueFootage truth_for(const GridEntry& entry, std::optional<int64_t> from) {
  const Job& job = entry.job;
  TrueFootage truth = {*entry.tile.truth, &entry.model, job.prompt_options, from.value_or(0)};
  truth.options.range.reset();
  const auto& range = job.prompt_options.range;
  if (!from && job.prompt && range && range->end &&
      real_path(*job.prompt) == real_path(truth.path)) {
    // Such a model's first frame is its own rendering of the prompt's last.
    truth.options.range = {*range->end - (entry.model.needs_picture() ? 1 : 0)};
  }
  return truth;
}

// For each job, the index of its footage among `truths`.
std::vector<size_t> gather_truths(std::span<const GridEntry> entries, std::optional<int64_t> from,
                                  std::vector<TrueFootage>& truths) {
  std::vector<size_t> indices;
  std::map<std::pair<std::filesystem::path, int64_t>, size_t> known;
  for (const GridEntry& entry : entries) {
    if (!entry.tile.truth) break;
    TrueFootage truth = truth_for(entry, from);
    const int64_t first = truth.options.range ? truth.options.range->first : 0;
    const auto [found, is_new] = known.emplace(std::pair(truth.path, first), truths.size());
    if (is_new) truths.push_back(std::move(truth));
    indices.push_back(found->second);
  }
  return indices;
}

std::string caption_of(const GridEntry& entry) {
  if (!entry.tile.caption.empty()) return entry.tile.caption;
  return std::filesystem::path(entry.job.output_names().front()).stem();
}

// Row by row in a square, with the true footage first.
Table in_order(std::span<const GridEntry> entries, std::span<const TrueFootage> truths) {
  Table table = {{}, {}, true};
  const auto columns = static_cast<int>(std::ceil(std::sqrt(entries.size() + truths.size())));
  const auto add = [&](size_t source, std::string caption) {
    const auto index = static_cast<int>(table.cells.size());
    table.cells.push_back({{index / columns, index % columns}, source, std::move(caption)});
  };
  for (size_t i = 0; i < truths.size(); ++i) {
    add(entries.size() + i,
        truths.size() == 1 ? kTruthLabel
                           : fmt::format("{} {}", kTruthLabel, truths[i].path.stem().string()));
  }
  for (size_t i = 0; i < entries.size(); ++i) add(i, caption_of(entries[i]));
  return table;
}

// Rows and columns come in the order in which jobs first name them. Along an axis without keys, a
// line's jobs follow one another.
Table by_keys(std::span<const GridEntry> entries, const GridOptions& options) {
  const std::array has_keys = {!options.rows.empty(), !options.columns.empty()};
  Table table;
  std::array<std::map<std::string, int>, 2> lines;
  std::map<std::array<int, 2>, std::vector<size_t>> occupants;
  for (size_t i = 0; i < entries.size(); ++i) {
    std::array<int, 2> at = {};
    for (const int axis : {kRows, kColumns}) {
      if (!has_keys[axis]) continue;
      const std::string& label = axis == kRows ? entries[i].tile.row : entries[i].tile.column;
      const auto [line, is_new] = lines[axis].emplace(label, lines[axis].size());
      if (is_new) table.headings[axis].push_back(label);
      at[axis] = line->second;
    }
    std::vector<size_t>& earlier = occupants[at];
    if (!earlier.empty() && has_keys[kRows] && has_keys[kColumns]) {
      options.node->fail(fmt::format(
          "{} and {} have the same row and column; add a key in which they differ, as in  rows: "
          "[steps, seed]",
          io::quote(entries[earlier.front()].job.output_names().front()),
          io::quote(entries[i].job.output_names().front())));
    }
    at[has_keys[kRows] ? kColumns : kRows] += static_cast<int>(earlier.size());
    table.has_captions = table.has_captions || !earlier.empty();
    earlier.push_back(i);
    table.cells.push_back({at, i, caption_of(entries[i])});
  }
  return table;
}

// Starts each line along `axis` with its true footage. False unless each line has just one.
bool add_truths(Table& table, int axis, std::span<const size_t> truth_of_job) {
  std::map<int, size_t> of_line;
  for (const Table::Cell& cell : table.cells) {
    const size_t truth = truth_of_job[cell.source];
    if (of_line.emplace(cell.at[axis], truth).first->second != truth) return false;
  }
  const int across = 1 - axis;
  for (Table::Cell& cell : table.cells) ++cell.at[across];
  std::vector<std::string>& headings = table.headings[across];
  table.has_captions = table.has_captions || headings.empty();
  if (!headings.empty()) headings.insert(headings.begin(), kTruthLabel);
  for (const auto& [line, truth] : of_line) {
    Table::Cell cell = {{}, truth_of_job.size() + truth, kTruthLabel};
    cell.at[axis] = line;
    table.cells.push_back(cell);
  }
  return true;
}

int even(int pixels) { return pixels + pixels % 2; }

// Returns the picture's shape.
FrameShape place_with_labels(const Table& table, GridPlan& plan) {
  const int width = plan.tile.width * plan.zoom, height = plan.tile.height * plan.zoom;
  plan.text_size = width >= 600 ? 3 : width >= 96 ? 2 : 1;
  const int line = io::Canvas::text_height(plan.text_size) + 4 * plan.text_size;
  const int gap = kGap * plan.text_size, caption = table.has_captions ? line : 0;
  int left = gap;
  for (const std::string& heading : table.headings[kRows])
    left = std::max(left, io::Canvas::text_width(heading, plan.text_size) + 6 * gap);
  left = even(std::min(left, 160 * plan.text_size));
  const int top = table.headings[kColumns].empty() ? gap : line;
  const auto x = [&](int column) { return left + column * even(width + gap); };
  const auto y = [&](int row) { return top + row * even(caption + height + gap); };

  for (int row = 0; const std::string& heading : table.headings[kRows]) {
    plan.labels.push_back(
        {heading, {3 * gap, y(row++) + caption, left - 6 * gap, height}, io::Align::kRight});
  }
  for (int column = 0; const std::string& heading : table.headings[kColumns])
    plan.labels.push_back({heading, {x(column++), 0, width, line}});
  for (const Table::Cell& cell : table.cells) {
    const auto [row, column] = cell.at;
    plan.tiles.push_back({x(column), y(row) + caption, cell.source});
    if (caption > 0) plan.labels.push_back({cell.caption, {x(column), y(row), width, line}});
  }
  return {y(table.extent(kRows)), x(table.extent(kColumns)), 3};
}

}  // namespace

GridPlan plan_grid(const std::filesystem::path& path, const GridOptions& options,
                   std::span<const GridEntry> entries, std::optional<int> scale) {
  if (!is_video_name(path)) {
    throw InputError(fmt::format(
        "--grid {}: a grid is a video file; end the name in .mp4, .mkv, .webm, .gif or _%04d.png",
        path.string()));
  }
  GridPlan plan = {{}, tile_shape(entries, options.labels)};
  const std::vector<size_t> truth_of_job = gather_truths(entries, options.truth_from, plan.truths);
  const bool has_keys = !options.rows.empty() || !options.columns.empty();
  plan.is_plain = !has_keys && !options.labels && plan.truths.empty();
  Table table = has_keys ? by_keys(entries, options) : in_order(entries, plan.truths);
  if (has_keys && !plan.truths.empty() && !add_truths(table, kRows, truth_of_job) &&
      !add_truths(table, kColumns, truth_of_job)) {
    options.truth->fail("each row, or else each column, must have one piece of true footage");
  }

  Job& grid = plan.job;
  grid.place = "--grid";
  for (const GridEntry& entry : entries) plan.frames.push_back(entry.job.frames);
  grid.frames = std::ranges::max(plan.frames);
  plan.frames.resize(entries.size() + plan.truths.size(), grid.frames);
  const FrameShape tile = plan.tile;
  FrameShape shape = {table.extent(kRows) * (tile.height + kGap) - kGap,
                      table.extent(kColumns) * (tile.width + kGap) - kGap, tile.channels};
  grid.video = entries.front().job.video;
  grid.video.scale = scale.value_or(default_grid_scale(shape, tile));
  io::check_settings({path, shape, grid.frames, grid.video});
  if (options.labels) {
    plan.zoom = std::exchange(grid.video.scale, 1);
    shape = place_with_labels(table, plan);
  } else {
    for (const Table::Cell& cell : table.cells) {
      plan.tiles.push_back({cell.at[kColumns] * (tile.width + kGap),
                            cell.at[kRows] * (tile.height + kGap), cell.source});
    }
  }
  grid.outputs = {{path, shape, grid.frames, grid.video}};
  io::check_settings(grid.outputs.front());
  return plan;
}

}  // namespace worldgen::apps
