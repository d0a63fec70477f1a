#pragma once

#include <vector>

#include "core/program.h"
#include "core/toy_wm/layout.h"

namespace worldgen::toy_wm {

// Radians a position for each pair of a sinusoid table of this width.
std::vector<double> sinusoid_frequencies(int width, double base);

// The checkpoint's own tables, of any rope_type, for the first `window` frames.
Rotation read_rotation(const Spec& spec, const Variant& variant, const TensorMap& weights,
                       int window);

bool norms_before_rotation(const Spec& spec);

}  // namespace worldgen::toy_wm
