#include "apps/manual/manual.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <iostream>
#include <iterator>
#include <sstream>

#include "apps/hub/models.h"
#include "apps/runtime/bundled.h"
#include "apps/runtime/option_table.h"
#include "core/base/error.h"

namespace worldgen::apps::manual {
namespace {

bool accepts(CLI::Option& option, const std::string& word) {
  try {
    option.clear();
    option.add_result(word)->run_callback();
    return true;
  } catch (const InputError&) {
    return false;
  }
}

std::vector<std::string> words_of(std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return std::string_view(",;:()|").find(c) != std::string_view::npos; },
      ' ');
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

// If an option does not take just any word, then those of its placeholder and help that it does
// take. The help's numbers are defaults and limits, not choices.
std::vector<std::string> choices_of(CLI::Option& option) {
  std::vector<std::string> choices;
  if (accepts(option, "anything")) return choices;
  std::vector<std::string> words = words_of(option.get_type_name());
  std::ranges::copy_if(words_of(option.get_description()), std::back_inserter(words),
                       [](const std::string& word) { return word[0] >= 'a' && word[0] <= 'z'; });
  for (const std::string& word : words) {
    if (std::ranges::count(choices, word) == 0 && accepts(option, word)) choices.push_back(word);
  }
  return choices;
}

Option describe(CLI::Option& source) {
  Option option;
  option.placeholder = source.get_type_name();
  option.help = source.get_description();
  option.group = source.get_group();
  for (const std::string& name : source.get_snames()) option.flags.push_back("-" + name);
  for (const std::string& name : source.get_lnames()) option.flags.push_back("--" + name);
  if (option.flags.empty()) {
    option.placeholder = source.get_name();
    option.value = Option::Value::kFile;
  } else if (source.get_items_expected_max() == 0) {
    option.placeholder.clear();
  } else if (option.flags.back() == "--config" || option.placeholder == "CONFIG") {
    option.value = Option::Value::kConfig;
  } else if (option.placeholder == "DIR") {
    option.value = Option::Value::kFolder;
  } else if (option.placeholder == "PATH" || option.placeholder.find("FILE") != std::string::npos) {
    option.value = Option::Value::kFile;
  } else {
    option.value = Option::Value::kText;
    option.choices = choices_of(source);
  }
  return option;
}

Command describe(CLI::App& app, const std::string& name) {
  Command command = {name, app.get_description(), {}};
  for (CLI::Option* option : app.get_options()) {
    if (!option->get_group().empty()) command.options.push_back(describe(*option));
  }
  return command;
}

std::string text_of(const std::string& what, CLI::App& app) {
  if (what == "configs") return fmt::format("{}\n", fmt::join(bundled_names(), "\n"));
  if (what == "models") return models_as_markdown();
  std::vector<Command> commands = {describe(app, "")};
  for (CLI::App* command : app.get_subcommands({})) {
    commands.push_back(describe(*command, command->get_name()));
  }
  if (what == "man") return man_page(commands);
  if (what == "bash") return bash_completion(commands);
  return what == "zsh" ? zsh_completion(commands) : fish_completion(commands);
}

}  // namespace

void add_print_option(CLI::App& app) {
  const auto print = [&app](const CLI::results_t& texts) -> bool {
    const OptionValue value = {texts.at(0), "--print"};
    std::cout << text_of(value.word({"man", "bash", "zsh", "fish", "configs", "models"}), app);
    throw CLI::Success();
  };
  app.add_option("--print", CLI::callback_t(print))->group("");
}

}  // namespace worldgen::apps::manual
