#include "core/metrics/image_quality.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

namespace worldgen {
namespace {

// One channel, [H, W]. Doubles, since a variance is a small difference of large sums.
using Plane = std::vector<double>;
using Window = std::array<double, kSsimWindow>;

Window gaussian_window() {
  constexpr double kSigma = 1.5;
  constexpr int kMiddle = kSsimWindow / 2;
  Window window{};
  for (int i = 0; i < kSsimWindow; ++i) {
    window[i] = std::exp(-(i - kMiddle) * (i - kMiddle) / (2 * kSigma * kSigma));
  }
  const double sum = std::accumulate(window.begin(), window.end(), 0.0);
  for (double& weight : window) weight /= sum;
  return window;
}

Plane plane_of(std::span<const float> frame, int channel, int channels) {
  Plane plane(frame.size() / channels);
  for (size_t i = 0; i < plane.size(); ++i) {
    plane[i] = std::clamp<double>(frame[i * channels + channel], -1, 1) / 2 + 0.5;
  }
  return plane;
}

// out[x] is the weighted sum of in[x], in[x + stride], ….
void filter(const double* in, size_t stride, std::span<double> out) {
  static const Window window = gaussian_window();
  const Window weights = window;  // a copy that `out` cannot alias, so that the loop is vectorised
  for (size_t x = 0; x < out.size(); ++x) {
    double sum = 0;
    for (size_t tap = 0; tap < weights.size(); ++tap) sum += weights[tap] * in[x + tap * stride];
    out[x] = sum;
  }
}

// The mean under each window that lies wholly inside the plane.
Plane local_means(const Plane& plane, size_t width) {
  const size_t rows = plane.size() / width - kSsimWindow + 1, columns = width - kSsimWindow + 1;
  Plane means(rows * columns), row(width);
  for (size_t y = 0; y < rows; ++y) {
    filter(&plane[y * width], width, row);
    filter(row.data(), 1, std::span(means).subspan(y * columns, columns));
  }
  return means;
}

double ssim(const Plane& a, const Plane& b, size_t width) {
  constexpr double kC1 = 0.01 * 0.01, kC2 = 0.03 * 0.03;
  Plane squares(a.size()), products(a.size());  // the two variances are needed only as a sum
  for (size_t i = 0; i < a.size(); ++i) {
    squares[i] = a[i] * a[i] + b[i] * b[i];
    products[i] = a[i] * b[i];
  }
  const Plane mean_a = local_means(a, width), mean_b = local_means(b, width);
  squares = local_means(squares, width);
  products = local_means(products, width);
  double sum = 0;
  for (size_t i = 0; i < mean_a.size(); ++i) {
    const double cross = mean_a[i] * mean_b[i];
    const double power = mean_a[i] * mean_a[i] + mean_b[i] * mean_b[i];
    sum += (2 * cross + kC1) * (2 * (products[i] - cross) + kC2) /
           ((power + kC1) * (squares[i] - power + kC2));
  }
  return sum / static_cast<double>(mean_a.size());
}

double mean_squared_error(const Plane& a, const Plane& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return sum / static_cast<double>(a.size());
}

}  // namespace

ImageQuality compare_frames(std::span<const float> a, std::span<const float> b, FrameShape shape) {
  const bool has_alpha = shape.channels == 2 || shape.channels == 4;
  const int colours = shape.channels - (has_alpha ? 1 : 0);
  const bool fits_window = std::min(shape.height, shape.width) >= kSsimWindow;
  double error = 0, similarity = fits_window ? 0 : std::numeric_limits<double>::quiet_NaN();
  for (int channel = 0; channel < colours; ++channel) {
    const Plane first = plane_of(a, channel, shape.channels);
    const Plane second = plane_of(b, channel, shape.channels);
    error += mean_squared_error(first, second);
    if (fits_window) similarity += ssim(first, second, shape.width);
  }
  return {std::min(kMaxPsnr, -10 * std::log10(error / colours)), similarity / colours};
}

}  // namespace worldgen
