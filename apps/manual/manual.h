#pragma once

#include <string>
#include <vector>

namespace CLI {
class App;
}

// The man page and the shells' completions, made from the options that the program really has.
namespace worldgen::apps::manual {

struct Option {
  enum class Value { kNone, kText, kFile, kFolder, kConfig };

  std::vector<std::string> flags;  // "-o" and "--output"; none for an argument
  std::string placeholder, help, group;
  Value value = Value::kNone;
  std::vector<std::string> choices;  // of a kText, if it is one of a few words
};

struct Command {
  std::string name;  // empty for rendering, which comes first
  std::string help;
  std::vector<Option> options;
};

std::string man_page(const std::vector<Command>& commands);
std::string bash_completion(const std::vector<Command>& commands);
std::string zsh_completion(const std::vector<Command>& commands);
std::string fish_completion(const std::vector<Command>& commands);

// Adds the unlisted `--print man|bash|zsh|fish|configs`. The build asks for the first four, and the
// completions for the last.
void add_print_option(CLI::App& app);

}  // namespace worldgen::apps::manual
