#pragma once

#include <span>

#include "apps/eval/scores.h"
#include "io/output/drawing.h"

namespace worldgen::apps {

// PSNR and SSIM by horizon, side by side, with their intervals as bands. Comparisons with a
// reference have a row of their own.
io::Drawing plot_scores(std::span<const ModelScores> models);

}  // namespace worldgen::apps
