#include "gpu/support.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "core/overloaded.h"
#include "gpu/loader.h"

namespace worldgen::gpu {

void check_supported(const Program& program) {
  std::vector<std::string_view> lacking;
  const auto lacks = [&](bool used, std::string_view name) {
    if (used && std::ranges::count(lacking, name) == 0) lacking.push_back(name);
  };
  const auto check_norm = [&](const ModulatedNorm& norm) {
    lacks(norm.kind == NormKind::kNone || norm.silu, "some input norms");
  };
  lacks(program.codec.has_value(), "an autoencoder");
  lacks(program.controls || program.control_operations > 0, "keyboard and mouse controls");
  lacks(program.query_group != 1, "grouped queries");
  lacks(program.rotation.absolute(), "absolute positions");
  for (const RingShape& ring : program.rings) lacks(ring.stride != 1, "strided rings");
  for (const Operation& operation : program.operations) {
    for (const Dense* layer : dense_layers(operation)) {
      lacks(!layer->more_rows.empty(), "split matrices");
    }
    std::visit(Overloaded{[&](const PatchEmbed& op) {
                            lacks(op.input == program.sample, "patches without a stem");
                          },
                          [&](const ProjectQkv& op) {
                            check_norm(op.norm);
                            lacks(op.value_mix != 0, "value residuals");
                          },
                          [&](const GatedLinear& op) {
                            check_norm(op.norm);
                            lacks(op.value.empty() || op.gate.empty() || op.gate_bias,
                                  "plain MLPs");
                          },
                          [&](const Unpatch& op) { check_norm(op.norm); }, [](const auto&) {}},
               operation);
  }
  if (lacking.empty()) return;
  throw Unavailable(
      fmt::format("the CUDA back end lacks what this model needs: {}", fmt::join(lacking, ", ")));
}

}  // namespace worldgen::gpu
