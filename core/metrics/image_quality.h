#pragma once

#include <span>

#include "core/program/model.h"

namespace worldgen {

constexpr int kSsimWindow = 11;  // pixels a side
constexpr double kMaxPsnr = 100;

struct ImageQuality {
  double psnr = 0;  // in dB
  double ssim = 0;  // NaN for a frame that is smaller than the window
};

// Of two [H, W, C] frames, nominally in [−1, 1]. They are clamped and mapped to [0, 1], and alpha
// is left out. SSIM is that of Wang et al. (2004): a Gaussian window with σ = 1.5, no padding, and
// the mean over channels.
ImageQuality compare_frames(std::span<const float> a, std::span<const float> b, FrameShape shape);

}  // namespace worldgen
