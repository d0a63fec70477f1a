#include "core/cpu/stages.h"

#include <algorithm>
#include <utility>

namespace worldgen::cpu {

Stages make_stages(const Machine& machine, ThreadPool& pool) {
  Stages stages(machine.program.operations.size());
  pool.for_each(stages.size(), [&](size_t i) {
    stages[i] = std::visit([&](const auto& operation) { return make_stage(machine, operation); },
                           machine.program.operations[i]);
  });
  return stages;
}

Lane make_lane(const Machine& machine, const Stages& stages) {
  const Program& program = machine.program;
  ScratchSize scratch;
  for (const auto& stage : stages) {
    scratch = {std::max(scratch.inputs, stage->scratch.inputs),
               std::max(scratch.outputs, stage->scratch.outputs),
               std::max(scratch.statistics, stage->scratch.statistics)};
  }
  Lane lane;
  lane.buffers.resize(program.buffers.size());
  std::vector<std::pair<float**, size_t>> parts = {{&lane.inputs, scratch.inputs},
                                                   {&lane.outputs, scratch.outputs},
                                                   {&lane.statistics, scratch.statistics}};
  for (size_t i = 0; i < lane.buffers.size(); ++i) {
    lane.buffers[i].stride = machine.stride(static_cast<BufferId>(i));
    parts.emplace_back(&lane.buffers[i].data, program.buffers[i].rows() * lane.buffers[i].stride);
  }
  for (size_t i = 0; i < program.rings.size(); ++i) {
    parts.emplace_back(&lane.rotations[i],
                       2 * machine.cache_layout.capacity(program.rings[i]) * program.head_size);
  }
  size_t total = 0;
  for (const auto& part : parts) total += round_up(part.second, kMaxPanel);
  lane.memory = Floats::zeros(total);
  float* next = lane.memory.data();
  for (const auto& [start, size] : parts) {
    *start = std::exchange(next, next + round_up(size, kMaxPanel));
  }
  return lane;
}

void pad_modulation(Pass& pass) {
  pass.modulation.reserve(pass.modulation.size() + kMaxPanel);  // or resize() would double it
  pass.modulation.resize(pass.modulation.size() + kMaxPanel);
}

}  // namespace worldgen::cpu
