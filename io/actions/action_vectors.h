#pragma once

// Continuous actions as people write them. Errors are InputErrors that name no place.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/action_range.h"

namespace worldgen::io {

// "(0.5,-1)" or "[0.5 -1]"; "0.5" if there is one number; or "idle", which is zeros.
Controls parse_vector(std::string_view word, const ActionRange& range);
Controls checked_vector(const std::vector<double>& numbers, const ActionRange& range);
// What parse_vector() reads back as the same values.
std::string vector_text(const Controls& controls);

// The numbers of a line that has nothing else. Between semicolons, tabs or bars, a comma is a
// decimal point.
std::optional<std::vector<double>> numbers_in(std::string_view line);

// For a column's folded name such as "action_0" or "action[1]".
std::optional<int> vector_column(std::string_view name);

}  // namespace worldgen::io
