#include "apps/eval/results.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "apps/terminal/console.h"
#include "io/base/text.h"

namespace worldgen::apps {
namespace {

using Means = std::vector<RunningMean>;

struct Row {
  std::string label;
  const Curves* curves;
};

std::vector<Row> rows_of(std::span<const ModelScores> models) {
  std::vector<Row> rows;
  for (const ModelScores& scores : models) {
    rows.push_back({io::printable(scores.name), &scores.model});
    rows.push_back({"  with shuffled actions", &scores.shuffled_actions});
    rows.push_back({"  a step, against the reference", &scores.against_reference});
  }
  rows.push_back({"reference", &models.front().reference});
  rows.push_back({"copy last frame", &models.front().copy_last});
  std::erase_if(rows, [](const Row& row) { return row.curves->empty(); });
  return rows;
}

std::string value_text(double mean, double margin, int decimals) {
  if (std::isnan(mean)) return "-";
  const std::string text = fmt::format("{:.{}f}", mean, decimals);
  return std::isnan(margin) ? text : fmt::format("{} ±{:.{}f}", text, margin, decimals);
}

// The powers of two and the last horizon, of which at most five fit a terminal.
std::vector<size_t> shown_horizons(size_t last) {
  std::vector<size_t> horizons;
  for (size_t horizon = 1; horizon < last; horizon *= 2) horizons.push_back(horizon);
  horizons.push_back(last);
  if (horizons.size() > 5) horizons.erase(horizons.begin() + 1, horizons.end() - 4);
  return horizons;
}

std::string table(std::span<const Row> rows, std::string_view title, Means Curves::*metric,
                  int decimals) {
  size_t width = title.size();
  for (const Row& row : rows) width = std::max(width, row.label.size());
  const std::vector<size_t> horizons = shown_horizons(rows.front().curves->psnr.size());
  std::string text = fmt::format("{:<{}}", title, width);
  for (const size_t horizon : horizons) text += fmt::format("{:>16}", horizon);
  for (const Row& row : rows) {
    text += fmt::format("\n{:<{}}", row.label, width);
    for (const size_t horizon : horizons) {
      const RunningMean& value = (row.curves->*metric)[horizon - 1];
      text += fmt::format("{:>16}", value_text(value.mean(), value.margin(), decimals));
    }
  }
  return text + "\n\n";
}

std::string comparison(const Curves& lead, std::string_view baseline) {
  const double mean = lead.psnr.back().mean(), margin = lead.psnr.back().margin();
  const char* verb = mean > margin ? "beats" : mean < -margin ? "loses to" : "cannot be told from";
  return fmt::format("{} {} ({}{} dB)", verb, baseline, mean > 0 ? "+" : "",
                     value_text(mean, margin, 2));
}

}  // namespace

Json curves_json(const Curves& curves) {
  if (curves.empty()) return nullptr;
  Json json;
  for (const auto& [name, values] : {std::pair("psnr", &curves.psnr), {"ssim", &curves.ssim}}) {
    Json means, intervals;  // NaN prints as null
    for (const RunningMean& value : *values) {
      means.push_back(value.mean());
      intervals.push_back({value.mean() - value.margin(), value.mean() + value.margin()});
    }
    json[name] = means;
    json[fmt::format("{}_interval", name)] = intervals;
  }
  return json;
}

Json scores_json(const ModelScores& scores) {
  Json json = curves_json(scores.model);
  json.update({{"shuffled_actions", curves_json(scores.shuffled_actions)},
               {"copy_last", curves_json(scores.copy_last)},
               {"over_shuffled_actions", curves_json(scores.over_shuffled_actions)},
               {"over_copy_last", curves_json(scores.over_copy_last)}});
  if (!scores.shuffled_actions.empty())
    json["shuffled_actions"]["changed_clips"] = scores.clips_with_other_actions;
  if (!scores.against_reference.empty()) json["reference"] = curves_json(scores.against_reference);
  return json;
}

std::string scores_text(std::span<const ModelScores> models, int64_t clips) {
  const std::vector<Row> rows = rows_of(models);
  std::string text = table(rows, "PSNR (dB) at horizon", &Curves::psnr, 2) +
                     table(rows, "SSIM at horizon", &Curves::ssim, 4);
  text += fmt::format("Means over {}{}. In PSNR at horizon {}:", counted(clips, "clip"),
                      clips > 1 ? ", with 95% intervals" : "", models.front().model.psnr.size());
  for (const ModelScores& scores : models) {
    text += fmt::format("\n  {} {}", io::printable(scores.name),
                        comparison(scores.over_copy_last, "copying the last frame"));
    if (!scores.over_shuffled_actions.empty())
      text += ", and " + comparison(scores.over_shuffled_actions, "shuffled actions");
  }
  return text;
}

}  // namespace worldgen::apps
