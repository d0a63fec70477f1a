#include "io/actions/actions.h"

#include <optional>

#include "tests/fuzz/harness.h"
#include "tests/fuzz/targets.h"

namespace worldgen::fuzz {
namespace {

std::optional<io::ActionSequence> from_file(std::string_view bytes, const io::ActionSpace& space) {
  const MemoryFile file(bytes);
  std::optional<io::ActionSequence> sequence;
  accepts([&] { sequence = io::read_actions(file.path(), space); });
  return sequence;
}

std::string script_of(const io::ActionSequence& sequence, const io::ActionSpace& space) {
  std::string script;
  uint64_t start = 0;
  for (const io::ActionSequence::Run& run : sequence.runs()) {
    script += io::action_text(run.action(), space) + '*' + std::to_string(run.end - start) + '\n';
    start = run.end;
  }
  return script;
}

bool read_for(std::string_view input, const io::ActionSpace& space) {
  accepts([&] { io::parse_actions(input, space); });
  const std::optional<io::ActionSequence> sequence = from_file(input, space);
  if (!sequence) return false;
  require(io::parse_actions(script_of(*sequence, space), space) == *sequence,
          "the actions read back the same from a script");
  return true;
}

}  // namespace

bool actions(std::string_view input) {
  const bool ids = read_for(input, {4, {"unknown", "stay", "up", "down"}});
  const KeyMap map = {4, true, true, {{'W', "forward", 0}, {'L', "look right", 5, 0.1F}}};
  const bool numbers = read_for(input, {1, {}, kMaxButtons, map});
  const bool vectors = read_for(input, {1, {}, 0, {}, {{-1, 0}, {1, 2}}});
  const bool scalars = read_for(input, {1, {}, 0, {}, {{-2}, {2}}});
  return read_for(input, {1, {}, kMaxButtons}) || ids || numbers || vectors || scalars;
}

}  // namespace worldgen::fuzz
