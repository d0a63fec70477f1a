#include "apps/eval/plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace worldgen::apps {
namespace {

using io::Align;

constexpr int kPanelWidth = 600, kPanelHeight = 440, kLine = 28;
constexpr double kStroke = 2.5, kDot = 7;
constexpr size_t kMostDots = 32;
constexpr io::Colour kGrey = {110, 110, 110}, kRule = {222, 222, 222};
// Okabe and Ito's, which colour-blind readers can tell apart.
constexpr io::Colour kColours[] = {{0, 114, 178},   {213, 94, 0},  {0, 158, 115},
                                   {204, 121, 167}, {230, 159, 0}, {86, 180, 233}};

struct Series {
  std::string label;
  const Curves* curves;
  io::Colour colour;
  bool dashed = false;
};

struct Metric {
  std::string_view title;
  std::vector<RunningMean> Curves::*means;
  double least, most;  // that it can be; an interval may reach further
};

constexpr Metric kMetrics[] = {{"PSNR (dB)", &Curves::psnr, 0, kMaxPsnr},
                               {"SSIM", &Curves::ssim, -1, 1}};

std::pair<double, double> interval(const RunningMean& value, const Metric& metric) {
  const double margin = std::isnan(value.margin()) ? 0 : value.margin();
  return {std::max(value.mean() - margin, metric.least),
          std::min(value.mean() + margin, metric.most)};
}

// 1, 2 or 5 times a power of ten, which cuts the range into at most `parts`.
double tick_step(double range, int parts) {
  const double power = std::pow(10, std::floor(std::log10(range / parts)));
  for (const int factor : {1, 2, 5}) {
    if (range / (factor * power) <= parts) return factor * power;
  }
  return 10 * power;
}

class Panel {
 public:
  Panel(io::Drawing& drawing, io::Box box, const Metric& metric, std::span<const Series> all)
      : drawing_(drawing),
        area_{box.left + 90, box.top + 48, box.width - 110, box.height - 120},
        metric_(metric),
        horizons_(static_cast<int>(all.front().curves->psnr.size())) {
    for (const Series& series : all) {
      for (const RunningMean& value : series.curves->*metric.means) {
        if (std::isnan(value.mean())) continue;
        const auto [low, high] = interval(value, metric);
        low_ = std::min(low_, low);
        high_ = std::max(high_, high);
      }
    }
    if (low_ > high_) return;  // frames too small for SSIM
    draw_axes();
    for (const Series& series : all) draw(series);
  }

  void set_title(const std::string& title) {
    drawing_.texts.push_back(
        {title, {area_.left, area_.top - 40, area_.width, kLine}, Align::kCentre});
  }

 private:
  io::Point point(double horizon, double value) const {
    return {area_.left + area_.width * (horizon - 0.5) / horizons_,
            area_.top + area_.height * (high_ - value) / (high_ - low_)};
  }

  void draw_axes() {
    const double step = tick_step(std::max(high_ - low_, metric_.most * 1e-4), 6);
    const auto last = static_cast<int>(std::ceil(high_ / step - 1e-6));
    const int first = std::min(static_cast<int>(std::floor(low_ / step)), last - 1);
    low_ = first * step;
    high_ = last * step;
    const int decimals = std::max(0, static_cast<int>(std::ceil(-std::log10(step) - 1e-6)));
    for (int tick = first; tick <= last; ++tick) {
      const double y = std::floor(point(1, tick * step).y) + 0.5;
      drawing_.lines.push_back({{{area_.left + 0.0, y}, {area_.left + area_.width + 0.0, y}},
                                tick == first ? kGrey : kRule});
      drawing_.texts.push_back({fmt::format("{:.{}f}", tick * step, decimals),
                                {area_.left - 88, static_cast<int>(y) - kLine / 2, 80, kLine},
                                Align::kRight});
    }
    const int bottom = area_.top + area_.height;
    const int every = std::max(1, static_cast<int>(std::lround(tick_step(horizons_, 8))));
    for (int horizon = every; horizon <= horizons_; horizon += every) {
      drawing_.texts.push_back({std::to_string(horizon),
                                {static_cast<int>(point(horizon, 0).x) - 40, bottom + 4, 80, kLine},
                                Align::kCentre});
    }
    drawing_.texts.push_back({"frames after the context",
                              {area_.left, bottom + 32, area_.width, kLine},
                              Align::kCentre});
  }

  void draw(const Series& series) {
    io::Drawing::Band band = {{}, {}, series.colour};
    io::Drawing::Line line = {{}, series.colour, kStroke, series.dashed};
    const std::vector<RunningMean>& values = series.curves->*metric_.means;
    if (std::isnan(values.front().mean())) return;
    for (int horizon = 1; horizon <= horizons_; ++horizon) {
      const auto [low, high] = interval(values[horizon - 1], metric_);
      band.lower.push_back(point(horizon, low));
      band.upper.push_back(point(horizon, high));
      line.points.push_back(point(horizon, values[horizon - 1].mean()));
      if (values.size() <= kMostDots)
        drawing_.lines.push_back(
            {{line.points.back()}, series.colour, series.dashed ? kDot - 2 : kDot});
    }
    drawing_.bands.push_back(std::move(band));
    drawing_.lines.push_back(std::move(line));
  }

  io::Drawing& drawing_;
  io::Box area_;
  const Metric& metric_;
  int horizons_;
  double low_ = std::numeric_limits<double>::max(), high_ = -low_;
};

void add_row(io::Drawing& drawing, std::span<const Series> all, std::string_view subject) {
  int left = 0;
  for (const Metric& metric : kMetrics) {
    Panel(drawing, {left, drawing.height, kPanelWidth, kPanelHeight}, metric, all)
        .set_title(fmt::format("{} {}", metric.title, subject));
    left += kPanelWidth;
  }
  drawing.height += kPanelHeight;
}

void add_legend(io::Drawing& drawing, std::span<const Series> all) {
  for (int i = 0; i < std::ssize(all); ++i) {
    const int left = i % 2 * kPanelWidth + 90, top = drawing.height + i / 2 * kLine;
    const double y = top + kLine / 2.0;
    drawing.lines.push_back(
        {{{left + 0.0, y}, {left + 39.0, y}}, all[i].colour, kStroke, all[i].dashed});
    drawing.texts.push_back({all[i].label, {left + 50, top, kPanelWidth - 150, kLine}});
  }
  drawing.height += static_cast<int>(all.size() + 1) / 2 * kLine + kLine / 2;
}

}  // namespace

io::Drawing plot_scores(std::span<const ModelScores> models) {
  std::vector<Series> on_footage, on_reference;
  for (size_t i = 0; i < models.size(); ++i) {
    const ModelScores& scores = models[i];
    const io::Colour colour = kColours[i % std::size(kColours)];
    on_footage.push_back({scores.name, &scores.model, colour});
    if (!scores.shuffled_actions.empty())
      on_footage.push_back(
          {scores.name + ", shuffled actions", &scores.shuffled_actions, colour, true});
    if (!scores.against_reference.empty())
      on_reference.push_back({scores.name, &scores.against_reference, colour});
  }
  on_footage.push_back({"copy last frame", &models.front().copy_last, kGrey, true});
  if (!on_reference.empty())
    on_footage.push_back({"reference", &models.front().reference, io::kInk});

  io::Drawing drawing = {2 * kPanelWidth, 0};
  add_row(drawing, on_footage, "against the footage");
  if (!on_reference.empty()) add_row(drawing, on_reference, "of one step against the reference");
  add_legend(drawing, on_footage);
  return drawing;
}

}  // namespace worldgen::apps
