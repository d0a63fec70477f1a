#include "io/tensors/npy.h"

#include <vector>

#include "io/actions/actions.h"
#include "io/media/prompt.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/targets.h"

namespace worldgen::fuzz {

// As noise, as actions and as a prompt.
bool npy(std::string_view input) {
  const MemoryFile file(as_npy(input));
  const bool is_array = accepts([&] {
    const io::NpyFile array(file.path());
    std::vector<float> values(array.size());
    array.read(0, values);
  });
  if (!is_array) return false;
  accepts([&] { io::read_actions(file.path(), {4, {}}); });
  for (const FrameShape shape : {FrameShape{2, 3, 1}, {3, 2, 3}, {1, 2, 4}, {2, 2, 5}}) {
    accepts([&] {
      std::vector<float> frame(shape.size());
      for (const auto reader = io::open_prompt(file.path(), shape); reader->next(frame);) continue;
    });
  }
  return true;
}

}  // namespace worldgen::fuzz
