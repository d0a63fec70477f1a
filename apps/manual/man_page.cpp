#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "apps/manual/manual.h"
#include "apps/runtime/build_info.h"

namespace worldgen::apps::manual {
namespace {

constexpr std::string_view kPage = R"(.TH WORLDGEN 1 "" "worldgen {version}" "User Commands"
.nh
.ad l
.SH NAME
worldgen \- render and play video world models
.SH SYNOPSIS
{synopsis}.SH DESCRIPTION
.B worldgen
runs video world models, which draw each frame from an action and the frames before.
Without a command it renders one video, by default of the bundled Pong to
.IR out.mp4 .
A flag beats the config, which beats the default.
{options}.SH EXIT STATUS
.TP
.B 0
Done.
.TP
.B 1
A failure while running, such as a full disk.
.TP
.B 2
Bad usage or input, found before any rendering.
.TP
.BR 129 ", " 130 ", " 143
SIGHUP, SIGINT or SIGTERM.
The frames so far are in
.IR NAME.partial.EXT .
.SH ENVIRONMENT
.TP
.BR HF_HUB_CACHE ", " HF_HOME
Where
.B worldgen pull
puts published models, and
.B \-\-config
finds them.
.SH FILES
.TP
.I PREFIX/share/worldgen/configs
The bundled configs, which
.B \-\-config
takes by name.
.TP
.I PREFIX/share/doc/worldgen
The full manual, starting at
.IR README.md .
.SH EXAMPLES
.nf
worldgen \-\-frames 120 \-\-actions \(aqup*30,down*60,stay\(aq \-o pong.gif
worldgen \-\-config my.yaml \-\-weights model.pt \-\-frames 300 \-o mine.mp4
worldgen play \-\-config room
worldgen pull waypoint\-1.5\-360p
worldgen play \-\-config waypoint\-1.5\-360p \-\-prompt photo.jpg
.fi
)";

// Plain text as roff.
std::string escaped(std::string text) {
  boost::replace_all(text, "\\", "\\e");
  boost::replace_all(text, "'", "\\(aq");
  boost::replace_all(text, "-", "\\-");
  return text.starts_with('.') ? "\\&" + text : text;
}

std::string synopsis(const Command& command) {
  std::string roff =
      fmt::format(".B worldgen{}{}\n", command.name.empty() ? "" : " ", command.name);
  for (const Option& option : command.options) {
    if (option.flags.empty()) roff += fmt::format(".I {}\n", escaped(option.placeholder));
  }
  return roff + ".RI [ options ]\n";
}

std::string entry(const Option& option) {
  std::vector<std::string> words;
  if (!option.flags.empty()) {
    words.push_back(
        fmt::format("\\fB{}\\fR", escaped(fmt::to_string(fmt::join(option.flags, ", ")))));
  }
  if (!option.placeholder.empty()) {
    words.push_back(fmt::format("\\fI{}\\fR", escaped(option.placeholder)));
  }
  return fmt::format(".TP\n{}\n{}\n", fmt::join(words, " "), escaped(option.help));
}

std::string rendering_section(const Command& command) {
  std::vector<std::string> groups;
  for (const Option& option : command.options) {
    if (std::ranges::count(groups, option.group) == 0) groups.push_back(option.group);
  }
  std::string roff = ".SH OPTIONS\n";
  for (const std::string& group : groups) {
    if (group != groups.front()) roff += fmt::format(".SS {}\n", escaped(group));
    for (const Option& option : command.options) {
      if (option.group == group) roff += entry(option);
    }
  }
  return roff;
}

// Options that are as in rendering are only named.
std::string command_section(const Command& command, const Command& rendering) {
  std::string roff = fmt::format(".SS worldgen {}\n{}.\n", command.name, escaped(command.help));
  std::vector<std::string> shared;
  for (const Option& option : command.options) {
    if (std::ranges::count(rendering.options, entry(option), entry) > 0) {
      shared.push_back(fmt::format("\\fB{}\\fR", escaped(option.flags.back())));
    } else {
      roff += entry(option);
    }
  }
  return roff + fmt::format(".PP\nAs above: {}.\n", fmt::join(shared, ", "));
}

}  // namespace

std::string man_page(const std::vector<Command>& commands) {
  std::vector<std::string> synopses(commands.size());
  std::ranges::transform(commands, synopses.begin(), synopsis);
  std::string options = rendering_section(commands.front()) + ".SH COMMANDS\n";
  for (size_t i = 1; i < commands.size(); ++i) {
    options += command_section(commands[i], commands.front());
  }
  return fmt::format(fmt::runtime(kPage), fmt::arg("version", kVersion),
                     fmt::arg("synopsis", fmt::to_string(fmt::join(synopses, ".br\n"))),
                     fmt::arg("options", options));
}

}  // namespace worldgen::apps::manual
