#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/metrics/image_quality.h"
#include "core/metrics/running_mean.h"

namespace worldgen::apps {

using ClipScores = std::vector<ImageQuality>;  // by horizon

// Means over clips, by horizon. They are empty if they were not measured.
struct Curves {
  std::vector<RunningMean> psnr, ssim;

  bool empty() const { return psnr.empty(); }
  // An empty clip is left out. With a baseline, the differences are added.
  void add(const ClipScores& clip, const ClipScores* baseline = nullptr) {
    if (clip.empty() || (baseline != nullptr && baseline->empty())) return;
    psnr.resize(clip.size());
    ssim.resize(clip.size());
    for (size_t i = 0; i < clip.size(); ++i) {
      const ImageQuality zero = baseline == nullptr ? ImageQuality{} : (*baseline)[i];
      psnr[i].add(clip[i].psnr - zero.psnr);
      ssim[i].add(clip[i].ssim - zero.ssim);
    }
  }
};

// All that is measured with one model.
struct ModelScores {
  std::string name;
  Curves model, shuffled_actions, copy_last, reference;  // each against the footage
  Curves over_shuffled_actions, over_copy_last;          // the model's lead, clip by clip
  Curves against_reference;                              // of single steps
  int64_t clips_with_other_actions = 0;                  // than their own, once shuffled
};

}  // namespace worldgen::apps
