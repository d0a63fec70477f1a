#pragma once

#include <string>
#include <vector>

#include "io/output/canvas.h"

namespace worldgen::io {

struct Point {
  double x = 0, y = 0;
};

// Shapes on a white page, in pixels. They are drawn in the order of the members.
struct Drawing {
  static constexpr double kBandOpacity = 0.16, kDash = 9, kDashGap = 6;
  static constexpr int kTextSize = 2;  // as Canvas counts it

  // The area between two lines whose points have the same rising x.
  struct Band {
    std::vector<Point> upper, lower;
    Colour colour;
  };
  struct Line {
    std::vector<Point> points;
    Colour colour;
    double width = 1;  // with a single point, it is a dot of this diameter
    bool dashed = false;
  };
  struct Text {
    std::string words;
    Box box;
    Align align = Align::kLeft;
  };

  int width = 0, height = 0;
  std::vector<Band> bands = {};
  std::vector<Line> lines = {};
  std::vector<Text> texts = {};
};

std::string to_svg(const Drawing& drawing);
Canvas rasterize(const Drawing& drawing);

}  // namespace worldgen::io
