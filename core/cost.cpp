#include "core/cost.h"

#include "core/overloaded.h"

namespace worldgen {
namespace {

Cost operation_cost(const Program& program, const Operation& operation) {
  const auto product = [&](size_t weights, BufferId rows_of) {
    const auto elements = static_cast<double>(weights);
    return Cost{.flops = 2 * elements * program.buffer(rows_of).rows(),
                .weight_elements = elements};
  };
  return std::visit(
      Overloaded{[&](const Convolution& op) { return product(op.filter.weight.size(), op.output); },
                 [&](const GatedLinear& op) {
                   return product(op.value.weight.size() + op.gate.weight.size(), op.output);
                 },
                 [&](const Unpatch& op) { return product(op.dense.weight.size(), op.input); },
                 [&](const Attend& op) {
                   const double elements = 2.0 * program.ring_of(op.layer).slots() *
                                           program.tokens * program.attention_width();
                   return Cost{.flops = 2 * elements * program.tokens, .cache_elements = elements};
                 },
                 [&](const auto& op) {
                   return product(op.dense.weight.size(), written_buffer(operation));
                 }},
      operation);
}

}  // namespace

Cost schedule_cost(const Program& program, const Schedule& schedule) {
  Cost total;
  for (const Pass& pass : schedule.passes) {
    const size_t count = pass.cache_only ? program.cache_operations : program.operations.size();
    for (size_t i = 0; i < count; ++i) {
      const Cost cost = operation_cost(program, program.operations[i]);
      total.flops += cost.flops;
      total.weight_elements += cost.weight_elements;
      total.cache_elements += cost.cache_elements;
    }
  }
  return total;
}

}  // namespace worldgen
