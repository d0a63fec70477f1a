#include "io/output/drawing.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/property_tree/detail/xml_parser_utils.hpp>
#include <cmath>
#include <nlohmann/json.hpp>

#include "io/base/text.h"

namespace worldgen::io {
namespace {

std::string svg_colour(Colour colour) {
  return fmt::format("#{:02x}{:02x}{:02x}", colour[0], colour[1], colour[2]);
}

std::string svg_points(const std::vector<Point>& points) {
  std::string text;
  for (const Point& point : points) text += fmt::format("{:.1f},{:.1f} ", point.x, point.y);
  return text;
}

// XML takes neither control characters nor bytes that are not UTF-8, which a file's name may have.
std::string svg_text(const std::string& words) {
  using nlohmann::json;
  const std::string valid =
      json::parse(json(printable(words)).dump(-1, ' ', false, json::error_handler_t::replace));
  return boost::property_tree::xml_parser::encode_char_entities(valid);
}

std::string svg_element(const Drawing::Band& band) {
  std::vector<Point> outline = band.upper;
  outline.insert(outline.end(), band.lower.rbegin(), band.lower.rend());
  return fmt::format(R"(<polygon points="{}" fill="{}" fill-opacity="{}"/>)", svg_points(outline),
                     svg_colour(band.colour), Drawing::kBandOpacity);
}

std::string svg_element(const Drawing::Line& line) {
  if (line.points.size() == 1) {
    return fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}" fill="{}"/>)", line.points[0].x,
                       line.points[0].y, line.width / 2, svg_colour(line.colour));
  }
  return fmt::format(
      R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="{}"{}/>)",
      svg_points(line.points), svg_colour(line.colour), line.width,
      line.dashed ? fmt::format(R"( stroke-dasharray="{} {}")", Drawing::kDash, Drawing::kDashGap)
                  : "");
}

std::string svg_element(const Drawing::Text& text) {
  constexpr const char* kAnchors[] = {"start", "middle", "end"};
  const int side = static_cast<int>(text.align);
  return fmt::format(R"(<text x="{}" y="{}" text-anchor="{}">{}</text>)",
                     text.box.left + side * text.box.width / 2,
                     text.box.top + text.box.height / 2 + 3 * Drawing::kTextSize, kAnchors[side],
                     svg_text(text.words));
}

void draw(const Drawing::Band& band, Canvas& canvas) {
  for (size_t i = 1; i < band.upper.size(); ++i) {
    const double left = band.upper[i - 1].x, right = band.upper[i].x;
    for (int x = static_cast<int>(std::ceil(left - 0.5)); x + 0.5 < right; ++x) {
      const double share = (x + 0.5 - left) / (right - left);
      const double top = std::lerp(band.upper[i - 1].y, band.upper[i].y, share);
      const double bottom = std::lerp(band.lower[i - 1].y, band.lower[i].y, share);
      for (int y = static_cast<int>(top); y < bottom; ++y) {
        const double covered = std::min(y + 1.0, bottom) - std::max(y + 0.0, top);
        canvas.blend(x, y, band.colour, Drawing::kBandOpacity * covered);
      }
    }
  }
}

// A pixel's share of the stroke follows from its distance to the segment.
void draw(const Drawing::Line& line, Canvas& canvas) {
  const double reach = line.width / 2 + 0.5;
  double travelled = 0;
  for (size_t i = line.points.size() == 1 ? 0 : 1; i < line.points.size(); ++i) {
    const Point from = line.points[i == 0 ? 0 : i - 1], to = line.points[i];
    const double length = std::max(std::hypot(to.x - from.x, to.y - from.y), 1e-9);
    const Point heading = {(to.x - from.x) / length, (to.y - from.y) / length};
    const auto first = [reach](double a, double b) {
      return static_cast<int>(std::min(a, b) - reach);
    };
    for (int y = first(from.y, to.y); y < std::max(from.y, to.y) + reach; ++y) {
      for (int x = first(from.x, to.x); x < std::max(from.x, to.x) + reach; ++x) {
        const Point offset = {x + 0.5 - from.x, y + 0.5 - from.y};
        const double along = std::clamp(offset.x * heading.x + offset.y * heading.y, 0.0, length);
        const double away = std::hypot(offset.x - along * heading.x, offset.y - along * heading.y);
        const bool in_gap =
            std::fmod(travelled + along, Drawing::kDash + Drawing::kDashGap) > Drawing::kDash;
        if (away < reach && !(line.dashed && in_gap))
          canvas.blend(x, y, line.colour, std::min(reach - away, 1.0));
      }
    }
    travelled += length;
  }
}

}  // namespace

std::string to_svg(const Drawing& drawing) {
  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
      R"(font-family="sans-serif" font-size="{2}" fill="{3}">)"
      "\n"
      R"(<rect width="{0}" height="{1}" fill="white"/>)"
      "\n",
      drawing.width, drawing.height, 9 * Drawing::kTextSize, svg_colour(kInk));
  for (const auto& band : drawing.bands) svg += svg_element(band) + '\n';
  for (const auto& line : drawing.lines) svg += svg_element(line) + '\n';
  for (const auto& text : drawing.texts) svg += svg_element(text) + '\n';
  return svg + "</svg>\n";
}

Canvas rasterize(const Drawing& drawing) {
  Canvas canvas(drawing.width, drawing.height, kWhite);
  for (const auto& band : drawing.bands) draw(band, canvas);
  for (const auto& line : drawing.lines) draw(line, canvas);
  for (const auto& text : drawing.texts)
    canvas.write(text.words, text.box, Drawing::kTextSize, text.align);
  return canvas;
}

}  // namespace worldgen::io
