#include "io/actions/action_vectors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/error.h"
#include "io/base/text.h"

namespace worldgen::io {
namespace {

std::string form_of(const ActionRange& range) {
  if (range.size() == 1) return "a number, such as 0.5";
  return fmt::format("a vector of {} numbers, such as (0.5,-1{})", range.size(),
                     range.size() > 2 ? ",..." : "");
}

std::string_view without(std::string_view text, std::string_view ends) {
  text.remove_prefix(std::min(text.find_first_not_of(ends), text.size()));
  return text.substr(0, text.find_last_not_of(ends) + 1);
}

}  // namespace

Controls checked_vector(const std::vector<double>& numbers, const ActionRange& range) {
  if (std::ssize(numbers) != range.size()) {
    throw InputError(fmt::format("expected {}, found {} number{}", form_of(range), numbers.size(),
                                 numbers.size() == 1 ? "" : "s"));
  }
  for (const double number : numbers) {
    if (std::abs(number) <= std::numeric_limits<float>::max()) continue;
    throw InputError(fmt::format("an action's numbers must be finite, but one is {}", number));
  }
  return {.raw = RawReading({numbers.begin(), numbers.end()})};
}

Controls parse_vector(std::string_view word, const ActionRange& range) {
  if (lower_case(word) == "idle") return {};
  const bool is_enclosed = (word.starts_with('(') && word.ends_with(')')) ||
                           (word.starts_with('[') && word.ends_with(']'));
  const auto numbers = numbers_in(is_enclosed ? word.substr(1, word.size() - 2) : word);
  if (!numbers) throw InputError(fmt::format("expected {}, found {}", form_of(range), quote(word)));
  return checked_vector(*numbers, range);
}

std::string vector_text(const Controls& controls) {
  const std::vector<float>* numbers = controls.raw.numbers();
  return numbers == nullptr ? "idle" : fmt::format("({})", fmt::join(*numbers, ","));
}

std::optional<std::vector<double>> numbers_in(std::string_view line) {
  line = without(line, " \t\n,;");
  constexpr std::string_view kNever = ";\t|";  // part of a number
  const bool has_decimal_commas = line.find_first_of(kNever) != std::string_view::npos;
  const std::string_view between = has_decimal_commas                         ? kNever
                                   : line.find(',') != std::string_view::npos ? ","
                                                                              : " \n";
  std::vector<double> numbers;
  for (size_t start = 0; start <= line.size();) {
    const size_t end = std::min(line.find_first_of(between, start), line.size());
    std::string cell(without(line.substr(start, end - start), " \n\""));
    start = end + 1;
    if (cell.empty() && between == " \n") continue;
    std::ranges::replace(cell, ',', '.');
    const std::optional<double> number = parse_number(cell);
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers.empty() ? std::nullopt : std::optional(numbers);
}

std::optional<int> vector_column(std::string_view name) {
  constexpr std::string_view kPrefix = "action";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  const std::optional<int64_t> index =
      parse_integer(without(name.substr(kPrefix.size()), "s_.[] "));
  return index >= 0 && index <= kMaxActionDim ? std::optional<int>(*index) : std::nullopt;
}

}  // namespace worldgen::io
