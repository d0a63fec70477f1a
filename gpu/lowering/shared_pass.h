#pragma once

// With one world, a large model is limited by reading its weights. So when steps follow at once,
// a step's cache pass waits for the next step, and runs as a second sequence of its first pass.
//
// The new frame's write slot may hold a frame that the old one still sees. In that pass its keys
// and values therefore go to each ring's spare slot. The bits are those of separate passes.

#include <optional>
#include <vector>

#include "gpu/lowering/adaln_table.h"

namespace worldgen::gpu {

struct SharedPass {
  size_t index = 0;               // in the schedule, of the pass that the cache pass joins
  size_t end = 0;                 // of the operations that both run
  DevicePass both;                // its second row of adaLN is the cache pass's
  std::vector<BufferId> carried;  // what the cache pass reads from earlier passes, in fp32
};

std::optional<SharedPass> plan_shared_pass(const Network& network, const Schedule& schedule,
                                           AdaLnTable& table);

// The two sequences of a shared pass.
Sequence with_spare_slots(Sequence fresh, const Network& network);
Sequence as_second_row(Sequence held);

}  // namespace worldgen::gpu
