#include "core/models/toy_wm/spec.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdint>

#include "core/base/action_range.h"
#include "core/models/common/spec_checks.h"

namespace worldgen::toy_wm {
namespace {

void validate_options(const Spec& spec) {
  check_range("model.rope_dim", spec.rope_dim, 0, spec.head_size());
  if (spec.rope_dim % 2 != 0) {
    throw InputError(fmt::format("model.rope_dim is {}; it must be even", spec.rope_dim));
  }
  if (spec.rope_dim > 0 && spec.rope_type != RopeType::kRope && spec.rope_type != RopeType::kNeox) {
    throw InputError("model.rope_dim needs rope_type rope or neox");
  }
  check_range("model.sink_frames", spec.sink_frames, 0, spec.n_window - 1);
  check_range("model.prefix_frames", spec.prefix_frames, 0, spec.n_window);
  check_range("model.action_dim", spec.action_dim, 0, kMaxActionDim);
  for (const int layer : spec.retention_layers) {
    check_range("an entry of model.retention_layers", layer, 0, spec.n_blocks - 1);
  }
  const auto twice = std::ranges::adjacent_find(spec.retention_layers);
  if (twice != spec.retention_layers.end()) {
    throw InputError(fmt::format("model.retention_layers names block {} twice", *twice));
  }
}

}  // namespace

void validate(const Spec& spec) {
  check_range("model.width", spec.width, 1, 2048);
  check_range("model.height", spec.height, 1, 2048);
  check_range("model.in_channels", spec.in_channels, 1, 256);
  check_range("model.patch_size", spec.patch_size, 1, 64);
  check_range("model.d_model", spec.d_model, 2, 8192);
  check_range("model.n_heads", spec.n_heads, 1, 1024);
  check_range("model.n_blocks", spec.n_blocks, 1, 256);
  check_range("model.n_window", spec.n_window, 1, 4096);
  check_range("model.T", spec.time_steps, 1, 100'000);
  if (!std::isfinite(spec.rope_base) || spec.rope_base <= 0) {
    throw InputError(fmt::format("model.C is {}; it must be above 0", spec.rope_base));
  }
  check_multiple("model.width", spec.width, "model.patch_size", spec.patch_size);
  check_multiple("model.height", spec.height, "model.patch_size", spec.patch_size);
  check_multiple("model.d_model", spec.d_model, "model.n_heads", spec.n_heads);
  if (spec.head_size() % 2 != 0) {
    throw InputError(fmt::format(
        "model.d_model / model.n_heads is {}; heads are rotated in pairs, so it must be even",
        spec.head_size()));
  }
  validate_options(spec);
  // These keep every index into one frame, one matrix or one layer's ring within 32 bits.
  constexpr int64_t kMaxElements = int64_t{1} << 30;
  const int64_t width = spec.d_model;
  check_range("model.width × height × d_model", width * spec.width * spec.height, 1,
              kMaxElements / 4);
  check_range("(model.patch_size × d_model)²", width * width * spec.patch_size * spec.patch_size, 1,
              kMaxElements * 2 - 1);
  check_range("model.n_window × tokens a frame × d_model", width * spec.n_window * spec.tokens(), 1,
              kMaxElements);
}

}  // namespace worldgen::toy_wm
