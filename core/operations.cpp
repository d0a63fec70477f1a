#include "core/operations.h"

#include "core/overloaded.h"

namespace worldgen {

std::string_view operation_name(const Operation& operation) {
  return std::visit(Overloaded{[](const Convolution&) { return "convolution"; },
                               [](const PatchEmbed&) { return "patch_embed"; },
                               [](const ProjectQkv&) { return "project_qkv"; },
                               [](const Attend&) { return "attend"; },
                               [](const GatedLinear&) { return "gated_linear"; },
                               [](const ResidualLinear&) { return "residual_linear"; },
                               [](const Unpatch&) { return "unpatch"; }},
                    operation);
}

BufferId written_buffer(const Operation& operation) {
  return std::visit(Overloaded{[](const ProjectQkv& op) { return op.queries; },
                               [](const ResidualLinear& op) { return op.residual; },
                               [](const auto& op) { return op.output; }},
                    operation);
}

}  // namespace worldgen
