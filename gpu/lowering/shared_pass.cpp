#include "gpu/lowering/shared_pass.h"

#include <algorithm>
#include <set>

#include "gpu/lowering/kernel_choice.h"

namespace worldgen::gpu {
namespace {

std::span<const Operation> operations_of(const Network& network, const Program& program) {
  return std::span(network.operations).subspan(program.first, program.end - program.first);
}

bool projects(const Operation& operation) { return std::holds_alternative<ProjectQkv>(operation); }

std::vector<BufferId> read_before_written(std::span<const Operation> operations) {
  std::set<BufferId> known;
  std::vector<BufferId> read;
  for (const Operation& operation : operations) {
    if (std::holds_alternative<PatchEmbed>(operation) || input_norm(operation) != nullptr ||
        std::holds_alternative<Attend>(operation)) {
      if (written_buffer(operation) != input_buffer(operation))
        known.insert(written_buffer(operation));
    }
    for (const BufferId buffer : used_buffers(operation)) {
      if (known.insert(buffer).second) read.push_back(buffer);
    }
  }
  return read;
}

}  // namespace

std::optional<SharedPass> plan_shared_pass(const Network& network, const Schedule& schedule,
                                           AdaLnTable& table) {
  const std::vector<Pass>& passes = schedule.passes;
  if (!has_spare_slots(network) ||
      ports_of(network, schedule).passes_before_outputs + 1 != passes.size()) {
    return std::nullopt;
  }
  const auto joined = std::ranges::find_if(passes, [&](const Pass& pass) {
    return std::ranges::any_of(operations_of(network, network.program(pass.program)), projects);
  });
  if (joined >= passes.end() - 1) return std::nullopt;
  const Program &first = network.program(joined->program),
                &cache = network.program(passes.back().program);
  const std::vector<BufferId> carried = read_before_written(operations_of(network, cache));
  if (first.first != cache.first || first.end < cache.end ||
      !projects(network.operations[cache.end - 1]) ||
      !std::ranges::all_of(carried,
                           [&](BufferId id) { return network.buffer(id).full_precision; })) {
    return std::nullopt;
  }
  Pass both = *joined;
  both.adaln.insert(both.adaln.end(), passes.back().adaln.begin(), passes.back().adaln.end());
  return SharedPass{static_cast<size_t>(joined - passes.begin()), cache.end, table.upload(both, 2),
                    carried};
}

Sequence with_spare_slots(Sequence fresh, const Network& network) {
  for (size_t ring = 0; ring < network.rings.size(); ++ring)
    fresh.rings[ring].write_slot = network.rings[ring].slots();
  return fresh;
}

Sequence as_second_row(Sequence held) {
  held.action = 1;
  return held;
}

}  // namespace worldgen::gpu
