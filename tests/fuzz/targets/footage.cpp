#include "io/media/footage.h"

#include <algorithm>
#include <vector>

#include "tests/fuzz/harness.h"
#include "tests/fuzz/targets.h"

namespace worldgen::fuzz {
namespace {

// `input` is a .npz file, or else up to three arrays as as_npy() takes them, with "~~" between.
std::string as_episode(std::string_view input) {
  if (input.empty() || input.starts_with("PK")) return std::string(input);
  std::map<std::string, std::string> arrays;
  for (const char* name : {"observations.npy", "actions.npy", "terminated.npy"}) {
    if (input.empty()) break;
    const std::string_view part = input.substr(0, input.find("~~"));
    arrays[name] = as_npy(part);
    input.remove_prefix(std::min(part.size() + 2, input.size()));
  }
  return zipped({arrays.begin(), arrays.end()});
}

}  // namespace

bool footage(std::string_view input) {
  const MemoryFile file(as_episode(input));
  return accepts([&] {
    constexpr FrameShape kShape = {2, 2, 3};
    constexpr int kActions = 4;
    io::Recording recording = {io::Recording::Kind::kEpisode, file.path()};
    io::measure(recording, kShape, io::ignore_warning);
    const io::FrameReader read_frame = io::open_frames(recording, kShape, io::Fit::kStretch);
    const io::ActionReader read_action =
        io::open_actions(recording, {{kActions, {}}, 1}, io::ignore_warning);
    std::vector<float> frame(kShape.size());
    for (int64_t index = 0; index < std::min<int64_t>(recording.frames, 1000); ++index) {
      read_frame(index, frame);
      const int id = read_action(index).id;
      require(id >= 0 && id < kActions, "an action is one of the model's");
    }
  });
}

}  // namespace worldgen::fuzz
