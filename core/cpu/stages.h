#pragma once

#include <memory>
#include <vector>

#include "core/cpu/stage.h"

namespace worldgen::cpu {

using Stages = std::vector<std::unique_ptr<Stage>>;

// One for each operation of the machine's program.
Stages make_stages(const Machine& machine, ThreadPool& pool);
// With the memory that those need.
Lane make_lane(const Machine& machine, const Stages& stages);
// The stages read a panel past the end of a row.
void pad_modulation(Pass& pass);

}  // namespace worldgen::cpu
