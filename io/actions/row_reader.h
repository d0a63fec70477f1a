#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/base/limits.h"
#include "io/base/text.h"

namespace worldgen::io {

// A spreadsheet's error values start with '#' too, and skipping such a row would shift the rest.
inline bool is_comment(std::string_view row) {
  constexpr std::array<std::string_view, 9> kErrorValues = {
      "#N/A", "#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"};
  return row.starts_with('#') &&
         std::ranges::none_of(kErrorValues, [&](auto value) { return row.starts_with(value); });
}

// RFC 4180 with any delimiter. A space as the delimiter stands for any run of blanks. libcsv would
// swallow the rows after a cell such as `"Hi" she said`.
class RowReader {
 public:
  RowReader(std::string_view text, char delimiter, size_t first_line = 1)
      : rest_(text), delimiter_(delimiter), next_line_(first_line) {}

  bool done() const { return rest_.empty(); }
  size_t line() const { return line_; }  // where the last row started
  bool unclosed_quote() const { return unclosed_quote_; }

  // The cells up to the last that is not empty. '#' at the start of a row makes it a comment.
  std::vector<std::string> next() {
    line_ = next_line_;
    std::vector<std::string> cells;
    if (is_comment(trim(rest_.substr(0, rest_.find('\n'))))) take(rest_.find('\n'));
    do {
      std::string text = cell();
      const bool kept = delimiter_ != ' ' || !text.empty();
      if (kept && cells.size() <= kMaxTableColumns) cells.push_back(std::move(text));
    } while (!done() && take() != "\n");
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    return cells;
  }

 private:
  std::string_view take(size_t count = 1) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    next_line_ += std::ranges::count(taken, '\n');
    return taken;
  }

  std::string cell() {
    while (rest_.starts_with(' ')) take();
    std::string text;
    while (rest_.starts_with('"')) {  // a doubled quote closes and opens again
      take();
      text += take(rest_.find('"'));
      unclosed_quote_ = done();
      take();
    }
    const std::array<char, 3> stops = {'\n', delimiter_, delimiter_ == ' ' ? '\t' : '\n'};
    return std::string(trim(text.append(take(rest_.find_first_of(stops.data(), 0, stops.size())))));
  }

  std::string_view rest_;
  char delimiter_;
  size_t line_ = 0, next_line_;
  bool unclosed_quote_ = false;
};

}  // namespace worldgen::io
