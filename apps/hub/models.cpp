#include "apps/hub/models.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "apps/terminal/console.h"
#include "apps/terminal/json.h"
#include "io/base/text.h"
#include "io/hub/cache.h"

namespace worldgen::apps {
namespace {

using io::hub::ListedModel;
using Row = std::vector<std::string>;

std::optional<double> download_gigabytes(const ListedModel& model) {
  double total = 0;
  for (const io::hub::File& file : model.files) {
    if (!file.gigabytes) return std::nullopt;
    total += *file.gigabytes;
  }
  return total;
}

size_t files_here(const ListedModel& model) {
  return std::ranges::count_if(model.files, [](const io::hub::File& file) {
    return io::hub::find_cached(file).has_value();
  });
}

std::string gigabytes_text(double gigabytes) {
  return gigabytes < 1 ? fmt::format("{:.0f} MB", gigabytes * 1000)
                       : fmt::format("{:.1f} GB", gigabytes);
}

Row headings() {
  return {"Name",     "Family",     "Parameters", "Frame",
          "Download", "GPU memory", "Licence",    "Run on these weights"};
}

Row row_of(const ListedModel& model) {
  const std::optional<double> download = download_gigabytes(model);
  const std::string size = download ? gigabytes_text(*download) : "unknown";
  return {model.name,
          model.family,
          model.parameters,
          model.frame,
          model.files.empty() ? "included" : size,
          gigabytes_text(model.gpu_gigabytes),
          model.licence,
          model.tried ? "yes" : "no"};
}

Json json_of(const ListedModel& model) {
  Json files = Json::array();
  for (const io::hub::File& file : model.files) {
    const auto revision = io::hub::pinned_revision(file.repository);
    const auto cached = io::hub::find_cached(file);
    files.push_back({{"repository", file.repository},
                     {"revision", revision ? Json(*revision) : Json()},
                     {"path", file.path},
                     {"cached_at", cached ? Json(cached->string()) : Json()}});
  }
  const std::optional<double> download = download_gigabytes(model);
  return {{"name", model.name},
          {"family", model.family},
          {"parameters", model.parameters},
          {"frame", model.frame},
          {"download_gb", download ? Json(*download) : Json()},
          {"gpu_memory_gb", model.gpu_gigabytes},
          {"licence", model.licence},
          {"tried", model.tried},
          {"here", files_here(model) == model.files.size()},
          {"files", files}};
}

void print_table() {
  std::vector<Row> rows = {headings()};
  rows.front().insert(rows.front().begin() + 1, "Here");
  for (const ListedModel& model : io::hub::listed_models()) {
    const size_t here = files_here(model);
    const char* some = here > 0 ? "partly" : "no";
    Row& row = rows.emplace_back(row_of(model));
    row.insert(row.begin() + 1, here == model.files.size() ? "yes" : some);
  }
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:{}}", row[i], widths[i] + 2);
    print_result(io::trim(line));
  }
  print_result(
      fmt::format("\nGPU memory is for one world in bf16; CUDA itself takes about 0.6 GB more.\n"
                  "`worldgen pull NAME` fetches a model into {}, and --config NAME runs it.",
                  io::printable(io::hub::cache_folder().string())));
}

}  // namespace

void run_models(const ModelsOptions& options) {
  if (!options.json) return print_table();
  Json models = Json::array();
  for (const ListedModel& model : io::hub::listed_models()) models.push_back(json_of(model));
  print_result(json_line({{"cache", io::hub::cache_folder().string()}, {"models", models}}));
}

std::string models_as_markdown() {
  const auto line = [](const Row& row) { return fmt::format("| {} |\n", fmt::join(row, " | ")); };
  std::string text = line(headings()) + line(Row(headings().size(), "---"));
  for (const ListedModel& model : io::hub::listed_models()) {
    Row row = row_of(model);
    row.front() = fmt::format("`{}`", model.name);
    text += line(row);
  }
  return text;
}

}  // namespace worldgen::apps
