#pragma once

#include <span>
#include <string>

#include "apps/eval/scores.h"
#include "apps/terminal/json.h"

namespace worldgen::apps {

// {psnr, ssim, psnr_interval, ssim_interval}, each by horizon. Null if there are no curves.
Json curves_json(const Curves& curves);
Json scores_json(const ModelScores& scores);

// For people: a table for each metric, and a sentence on how each model compares.
std::string scores_text(std::span<const ModelScores> models, int64_t clips);

}  // namespace worldgen::apps
