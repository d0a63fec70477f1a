#include "io/actions/action_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "io/actions/action_vectors.h"
#include "io/actions/controls_text.h"
#include "io/actions/row_reader.h"
#include "io/base/limits.h"
#include "io/base/text.h"

namespace worldgen::io {
namespace {

constexpr size_t kLongestHeader = kMiB / 4;
constexpr std::array kDelimiters = {',', ';', '\t', '|', ' '};
// Words of a sentence that no column is named.
constexpr std::string_view kProseWords[] = {
    "the", "an", "of", "for", "per",  "each", "every",  "one",      "is",   "are",
    "in",  "to", "my", "and", "with", "list", "script", "sequence", "file", "ids"};

using Cells = std::vector<std::string>;

bool is_number(const std::string& cell) { return parse_number(cell).has_value(); }

bool is_prose(const std::string& word) { return std::ranges::count(kProseWords, word) > 0; }

// The first rows that are not blank.
std::vector<Cells> first_rows(std::string_view text, char delimiter) {
  std::vector<Cells> rows;
  for (RowReader reader(text.substr(0, kLongestHeader), delimiter);
       !reader.done() && rows.size() < 2;) {
    if (Cells cells = reader.next(); !cells.empty()) rows.push_back(std::move(cells));
  }
  return rows;
}

struct Header {
  char delimiter = ',';  // of the body
  size_t column = 0;
  Cells names = {};  // folded
  size_t line = 0;
  std::string_view body = {};
  std::vector<size_t> vector_columns = {};  // if a vector's numbers have a column each
};

// A comment, or words between blanks, may be prose that has the word "action". It is a header if
// it starts with a counter's name, or if the rows below have a cell for each word. np.savetxt
// writes the header as it is given, whatever the delimiter of the rows.
bool settle_loose(Header& header, const ActionScript& actions) {
  const bool counted = is_counter_name(header.names[0]);
  if (!counted && std::ranges::any_of(header.names, is_prose)) return false;
  const auto fits = [&](Cells row) {
    if (row.size() != header.names.size()) return false;
    row.erase(row.begin() + static_cast<ptrdiff_t>(header.column));
    return std::ranges::any_of(
        row, [&](const auto& cell) { return is_number(cell) || !actions.is_script(cell); });
  };
  for (const char delimiter : {header.delimiter, ',', ';', '\t', ' '}) {
    const std::vector<Cells> rows = first_rows(header.body, delimiter);
    if (rows.empty() || !std::ranges::all_of(rows, fits)) continue;
    header.delimiter = delimiter;
    return true;
  }
  return counted;
}

// Columns numbered as action_0 and action_1 are; or else just as many others as a vector has
// numbers, such as "steer" and "throttle". In a comment those may be any words, as of a title.
std::vector<size_t> vector_columns(const Cells& names, int size, bool comment) {
  std::multimap<int, size_t> numbered;
  for (size_t column = 0; column < names.size(); ++column) {
    if (const auto index = vector_column(names[column])) numbered.emplace(*index, column);
  }
  const auto is_label = [](const std::string& name) {
    constexpr std::string_view kValues[] = {"idle", "nan", "inf"};
    return !name.empty() && name[0] >= 'a' && name[0] <= 'z' && !is_counter_name(name) &&
           is_usable_action_name(name) && std::ranges::count(kValues, name) == 0;
  };
  if (numbered.empty() && !comment && std::ssize(names) == size &&
      std::ranges::all_of(names, is_label)) {
    for (int column = 0; column < size; ++column) numbered.emplace(column, column);
  }
  std::vector<size_t> columns;
  for (const auto& [index, column] : numbered) columns.push_back(column);
  return columns;
}

std::optional<Header> as_header(std::string_view line, std::string_view body,
                                const ActionScript& actions) {
  // np.savetxt writes its header as a comment.
  const bool comment = trim(line).starts_with('#');
  if (comment) line.remove_prefix(line.find('#') + 1);
  std::optional<Header> single_column;
  for (const char delimiter : kDelimiters) {
    Cells cells = RowReader(line, delimiter).next();
    for (std::string& cell : cells) cell = folded_key(cell);
    auto found = std::ranges::find(cells, "action");
    if (found == cells.end()) found = std::ranges::find(cells, "actions");
    std::vector<size_t> columns;
    if (found == cells.end() && actions.takes_vectors())
      columns = vector_columns(cells, actions.space().range.size(), comment);
    if (found == cells.end() && columns.empty()) continue;
    const size_t column = columns.empty() ? found - cells.begin() : columns.front();
    Header header = {delimiter, column, cells, 0, body, columns};
    if (cells.size() == 1) {
      if (!comment && !single_column) single_column = header;
    } else if ((!comment && delimiter != ' ') || settle_loose(header, actions)) {
      return header;
    }
  }
  return single_column;
}

// A lone "Actions" may be a title, so a wider header below it wins.
std::optional<Header> find_header(std::string_view rest, const ActionScript& actions) {
  std::optional<Header> header;
  for (size_t number = 1; number <= kMaxTitleLines + 1 && !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    if (line.size() > kLongestHeader) break;
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (auto candidate = as_header(line, rest, actions)) {
      header = candidate;
      header->line = number;
      if (header->names.size() > 1) break;
    } else if (actions.is_script(line)) {  // so it is no title
      break;
    }
  }
  return header;
}

// A row's other cells, as terms to go before its action: "mouse(12,0)+".
std::string other_controls(const Header& header, const Cells& cells, ActionScript& actions) {
  std::string terms;
  for (size_t column = 0; column < cells.size(); ++column) {
    const std::string &name = header.names[column], &cell = cells[column];
    if (column == header.column || cell.empty()) continue;
    const auto field = actions.takes_controls() ? control_field(name) : std::nullopt;
    if (!field || field == ControlField::kButtons || field == ControlField::kMouse) {
      actions.check_field(name, cell);
    } else if (!is_number(cell)) {
      actions.fail(fmt::format("expected a number under {}, found {}", quote(name), quote(cell)));
    } else if (field == ControlField::kScroll) {
      if (parse_number(cell) != 0) terms += fmt::format("scroll({})+", cell);
    } else {
      terms += field == ControlField::kMouseX ? fmt::format("mouse({},0)+", cell)
                                              : fmt::format("mouse(0,{})+", cell);
    }
  }
  return terms;
}

// A number with a decimal comma would pass for two in a script.
void add_vector_row(const Header& header, Cells cells, ActionScript& actions) {
  cells.resize(header.names.size());
  const auto number = [&](size_t column) {
    std::string cell = cells[column];
    std::ranges::replace(cell, ',', '.');
    return parse_number(cell);
  };
  std::vector<double> numbers;
  for (const size_t column : header.vector_columns) {
    if (!number(column)) {
      actions.fail(fmt::format("expected a number under {}, found {}", quote(header.names[column]),
                               quote(cells[column])));
    }
    numbers.push_back(*number(column));
  }
  if (numbers.empty() && actions.space().range.size() == 1 && number(header.column))
    numbers = {*number(header.column)};
  other_controls(header, cells, actions);
  numbers.empty() ? actions.add_cell(cells[header.column]) : actions.add_vector(numbers);
}

// Text without a header, whose rows are all numbers and equally long.
struct Grid {
  size_t width = 0, rows = 0;
  std::vector<int32_t> hot = {};  // the place of the 1, for each row that is one-hot
  bool counts = true;             // its first column
  bool decimals = false;
};

std::optional<Grid> as_grid(std::string_view text, char delimiter) {
  Grid grid;
  double first = 0;
  for (RowReader rows(text, delimiter); !rows.done();) {
    const Cells cells = rows.next();
    if (cells.empty()) continue;
    if (grid.rows == 0) grid.width = cells.size();
    if (cells.size() != grid.width || grid.width < 2 || !std::ranges::all_of(cells, is_number))
      return std::nullopt;
    const auto value = [](const std::string& cell) { return parse_number(cell).value_or(0); };
    if (grid.rows == 0) first = value(cells[0]);
    grid.counts = grid.counts && value(cells[0]) == first + static_cast<double>(grid.rows);
    grid.decimals = grid.decimals || cells[0].find('.') != std::string::npos;
    const auto one = std::ranges::find(cells, 1.0, value);
    if (one != cells.end() && std::ranges::count(cells, 0.0, value) + 1 == std::ssize(cells)) {
      grid.hot.push_back(static_cast<int32_t>(one - cells.begin()));
    }
    ++grid.rows;
  }
  return grid.rows > 1 ? std::optional(grid) : std::nullopt;
}

// Adds one-hot rows. Any other grid is a script, but may have been meant as a table.
bool add_grid(std::string_view text, ActionScript& actions) {
  if (actions.takes_controls() || actions.takes_vectors()) return false;
  for (const char delimiter : kDelimiters) {
    const std::optional<Grid> grid = as_grid(text, delimiter);
    if (!grid) continue;
    const bool one_hot = grid->hot.size() == grid->rows;
    const int count = actions.space().count;
    if (one_hot && (count == ActionSpace::kUnknownCount ? grid->width > 2
                                                        : std::cmp_equal(grid->width, count))) {
      for (const int32_t id : grid->hot) actions.add({id});
      return true;
    }
    const std::string title = lower_case(trim(text).substr(0, trim(text).find('\n')));
    const auto names_columns = [&](char between) {
      const Cells names = RowReader(std::string_view(title).substr(1), between).next();
      return names.size() == grid->width && std::ranges::none_of(names, is_prose);
    };
    if (one_hot && grid->width > 2) {
      actions.warn(
          fmt::format("its rows look one-hot, but have {} columns for the model's {} actions, so "
                      "every cell is played as a step",
                      grid->width, count));
    } else if (grid->decimals || (grid->counts && grid->rows > 2) ||
               (title.starts_with('#') && std::ranges::any_of(kDelimiters, names_columns))) {
      actions.warn(
          fmt::format("looks like a table of {} columns, but no header names an 'action' column, "
                      "so every cell is played as a step",
                      grid->width));
    }
    break;
  }
  return false;
}

}  // namespace

bool add_table(std::string_view text, ActionScript& actions) {
  const std::optional<Header> header = find_header(text, actions);
  if (!header) return add_grid(text, actions);
  const size_t columns = header->names.size();
  for (RowReader rows(header->body, header->delimiter, header->line + 1); !rows.done();) {
    const Cells cells = rows.next();
    actions.move_to(":", rows.line());
    if (rows.unclosed_quote()) actions.fail("a quote is never closed");
    if (cells.empty()) continue;
    // Between blanks, a missing cell shifts the others.
    if (cells.size() > columns || (header->delimiter == ' ' && cells.size() < columns)) {
      actions.fail(fmt::format("this row has {} cells, but the header on line {} has {}",
                               cells.size(), header->line, columns));
    }
    if (cells.size() <= header->column || cells[header->column].empty()) {
      actions.fail("this row has nothing in the action column");
    }
    if (actions.takes_vectors()) {
      add_vector_row(*header, cells, actions);
    } else {
      actions.add_cell(other_controls(*header, cells, actions) + cells[header->column]);
    }
  }
  return true;
}

}  // namespace worldgen::io
