#include "gpu/lowering/kernel_choice.h"

#include <algorithm>

#include "core/base/error.h"
#include "gpu/runtime/layouts.h"

namespace worldgen::gpu {
namespace {

constexpr int kLargeWidth = 512;  // of a residual stream

bool all_are(const std::vector<float>& values, float wanted) {
  return std::ranges::count(values, wanted) == std::ssize(values);
}

bool has_bias(const Operation& operation) {
  return !all_are(dense_layers(operation).front()->bias, 0);
}

bool has_plain_head_norms(const Attention& layer) {
  const auto is_plain = [](const HeadNorm& norm) {
    return norm.kind == NormKind::kRms && all_are(norm.weight, 1) && all_are(norm.bias, 0);
  };
  return !layer.norm_across_heads && is_plain(layer.query_norm) && is_plain(layer.key_norm);
}

class Chooser {
 public:
  Chooser(const Network& network, Precision precision, int shared_bytes)
      : network_(network), precision_(precision), shared_bytes_(shared_bytes) {}

  std::vector<KernelChoice> choose_all() && {
    for (const Operation& operation : network_.operations) {
      if (starts_program(network_, choices_.size())) writer_.reset();
      const KernelChoice choice = choose(operation);
      if (input_norm(operation) == nullptr && choice.route == Route::kFused) {
        writer_ = choices_.size();
      } else if (writer_ && written_buffer(operation) == residual()) {
        writer_.reset();
      }
      choices_.push_back(choice);
    }
    return std::move(choices_);
  }

 private:
  BufferId residual() const { return written_buffer(network_.operations[writer_.value()]); }

  KernelChoice choose(const Operation& operation) {
    if (input_norm(operation) != nullptr) return choose_normed(operation);
    if (std::holds_alternative<ResidualLinear>(operation)) return choose_residual(operation);
    if (std::holds_alternative<PatchEmbed>(operation)) return {Route::kFused};
    const auto* attend = std::get_if<Attend>(&operation);
    return {.fp8_output = attend != nullptr && fp8_throughout() &&
                          (has_fp8_cache(network_, attend->layer, precision_) ||
                           network_.layer(attend->layer).over_time) &&
                          feeds_only_next_layer(attend->output)};
  }

  bool fp8_throughout() const { return precision_.fp8_linear && precision_.fp8_attention; }

  // Those that a file may hold in int4, and that work on tokens.
  bool is_block_layer(const Operation& operation) const {
    const BufferShape& input = network_.buffer(input_buffer(operation));
    return !dense_layers(operation).front()->name.empty() && input.rows() > 1 &&
           input.channels <= kWidestNorm;
  }

  KernelChoice choose_residual(const Operation& operation) const {
    if ((!choices_.empty() && choices_.back().fp8_output) ||
        (fp8_throughout() && is_block_layer(operation) &&
         network_.buffer(written_buffer(operation)).channels <= kWidestNorm)) {
      return {Route::kWide, true};
    }
    const bool large = network_.buffer(written_buffer(operation)).channels >= kLargeWidth;
    return {large && can_split(operation) ? Route::kWide : Route::kFused};
  }

  KernelChoice choose_normed(const Operation& operation) {
    const bool wide = may_be_wide(operation) && has_wide_kernel(operation);
    if (wide && precision_.fp8_linear && has_fp8_kernel(operation))
      return {Route::kWide, true, std::holds_alternative<GatedLinear>(operation)};
    if (fp8_throughout() && is_block_layer(operation)) return {Route::kGeneral, true};
    const bool large = network_.buffer(input_buffer(operation)).channels >= kLargeWidth;
    const bool fuses = can_fuse_norm(operation);
    if (wide && (large || !fuses || !has_fused_kernel(operation))) return {Route::kWide};
    if (!fuses) return {Route::kGeneral};
    choices_[*writer_].next_scale = input_norm(operation)->scale;
    return {.route = has_fused_kernel(operation) ? Route::kFused : Route::kGeneral,
            .fused_norm = true};
  }

  // Only long heads have a wide kernel with a bias. The fused route serves a network without
  // them best if all its layers take it.
  bool may_be_wide(const Operation& operation) const {
    if (dense_layers(operation).size() != 1) return false;
    const auto* project = std::get_if<ProjectQkv>(&operation);
    return !has_bias(operation) ||
           (project != nullptr ? has_long_heads(network_.layer(project->layer))
                               : std::ranges::any_of(network_.layers, has_long_heads));
  }

  bool can_split(const Operation& operation) const {
    return may_be_wide(operation) &&
           network_.buffer(written_buffer(operation)).channels <= kWidestNorm;
  }

  // Eight rows of the input must fit in shared memory, beside three stages of weights.
  bool can_fuse_norm(const Operation& operation) const {
    constexpr int kStageBytes = 68 * 1024;
    const AdaLn& norm = *input_norm(operation);
    const int row_bytes =
        divide_up(network_.buffer(input_buffer(operation)).channels, kPanelColumns) *
        kPanelRowBytes;
    return writer_ && residual() == input_buffer(operation) &&
           choices_[*writer_].next_scale.value_or(norm.scale) == norm.scale &&
           norm.kind != NormKind::kNone && !norm.silu &&
           8 * row_bytes + kStageBytes <= shared_bytes_;
  }

  // As a GEMM can finish them.
  bool has_usual_heads(const ProjectQkv& project) const {
    const Attention& layer = network_.layer(project.layer);
    return project.has_queries() && layer.rope != kNoRope && !layer.norm_across_heads &&
           !network_.ring_of(project.layer).sinks_follow;
  }

  bool has_fused_kernel(const Operation& operation) const {
    if (const auto* project = std::get_if<ProjectQkv>(&operation)) {
      const Attention& layer = network_.layer(project->layer);
      return has_fast_heads(layer.head_size) && layer.query_group == 1 && project->value_mix == 0 &&
             project->has_keys() && has_usual_heads(*project);
    }
    const auto* linear = std::get_if<GatedLinear>(&operation);
    return linear == nullptr ||
           (!linear->addend && linear->activation != Activation::kExactGelu &&
            (linear->gate.empty() ||
             linear->value.empty() == (linear->activation == Activation::kGelu)));
  }

  bool has_wide_kernel(const Operation& operation) const {
    if (const auto* project = std::get_if<ProjectQkv>(&operation)) {
      const Attention& layer = network_.layer(project->layer);
      if (has_long_heads(layer)) return project->value_mix == 0 && network_.can_rotate_keys_once();
      return has_usual_heads(*project) && (layer.head_size == 32 || layer.head_size == 64) &&
             has_plain_head_norms(layer) && layer.query_norm.epsilon == layer.key_norm.epsilon &&
             network_.can_rotate_keys_once();
    }
    const auto* linear = std::get_if<GatedLinear>(&operation);
    if (linear == nullptr) return false;
    if (linear->activation == Activation::kSilu) return !has_bias(operation);
    return linear->activation == Activation::kGelu && linear->value.empty() && has_bias(operation);
  }

  // An MLP's hidden values are then in fp8 too. Their bound is certain only without an addend.
  bool has_fp8_kernel(const Operation& operation) const {
    const auto* linear = std::get_if<GatedLinear>(&operation);
    return has_fast_norm(network_, operation) &&
           (linear == nullptr ||
            (!linear->gate.empty() && network_.buffer(linear->output).rows() > 1 &&
             (!linear->addend || (fp8_throughout() && is_block_layer(operation))) &&
             feeds_only_next_layer(linear->output)));
  }

  bool feeds_only_next_layer(BufferId output) const {
    const std::span later = std::span(network_.operations).subspan(choices_.size() + 1);
    if (later.empty() || !std::holds_alternative<ResidualLinear>(later[0]) ||
        input_buffer(later[0]) != output || !can_split(later[0])) {
      return false;
    }
    const auto next_use = std::ranges::find_if(later.subspan(1), [&](const Operation& other) {
      return std::ranges::count(used_buffers(other), output) > 0;
    });
    return next_use == later.end() || input_buffer(*next_use) != output;
  }

  const Network& network_;
  Precision precision_;
  int shared_bytes_;
  std::vector<KernelChoice> choices_;
  std::optional<size_t> writer_;  // the fused operation whose residual is still as it wrote it
};

struct WeightTotals {
  size_t count = 0, bytes = 0;
};

WeightTotals weight_totals(const Network& network, Precision precision) {
  const std::vector<KernelChoice> choices = choose_kernels(network, precision);
  WeightTotals totals;
  for (size_t index = 0; index < network.operations.size(); ++index) {
    for (const Dense* layer : dense_layers(network.operations[index])) {
      const size_t block_bytes =
          panel_bytes(kFeatureGroup, layer->int4.has_value()) / (choices[index].fp8 ? 2 : 1);
      totals.count += layer->weight_count();
      totals.bytes += layer->weight_count() * block_bytes / kFeatureGroup / kPanelColumns;
    }
  }
  return totals;
}

}  // namespace

std::vector<KernelChoice> choose_kernels(const Network& network, Precision precision,
                                         int shared_bytes) {
  return Chooser(network, precision, shared_bytes).choose_all();
}

bool has_fast_norm(const Network& network, const Operation& operation) {
  return input_norm(operation) != nullptr &&
         network.buffer(input_buffer(operation)).channels <= kWidestNorm;
}

bool starts_program(const Network& network, size_t operation) {
  return std::ranges::count(network.programs, operation, &Program::first) > 0;
}

bool is_bf16_residual(const Network& network, const std::vector<KernelChoice>& choices,
                      BufferId buffer) {
  const BufferShape& shape = network.buffer(buffer);
  if (shape.full_precision || shape.channels % kPanelColumns != 0 || network.actions > 1)
    return false;
  bool is_residual = false;
  for (size_t index = 0; index < choices.size(); ++index) {
    const Operation& operation = network.operations[index];
    if (input_buffer(operation) == buffer && choices[index].fused_norm) return false;
    if (!std::holds_alternative<ResidualLinear>(operation) || written_buffer(operation) != buffer)
      continue;
    if (choices[index].route != Route::kWide) return false;
    is_residual = true;
  }
  return is_residual;
}

bool has_wide_attention(const Network& network, int index) {
  constexpr float kBoundedLogit = 40;
  const Attention& layer = network.layer(index);
  // A normed head is no longer than the root of its size.
  return layer.head_size == kPanelColumns && layer.tokens % kWideChunkKeys == 0 &&
         layer.slopes.empty() && !layer.over_time && has_plain_head_norms(layer) &&
         network.has_absolute_rope() &&
         layer.logit_scale * static_cast<float>(layer.head_size) <= kBoundedLogit;
}

bool has_fp8_cache(const Network& network, int index, Precision precision) {
  const Attention& layer = network.layer(index);
  const int size = layer.head_size;
  return precision.fp8_attention && (size == 32 || size == 64 || size == kLongHead) &&
         !layer.over_time && layer.slopes.empty() && network.can_rotate_keys_once();
}

bool has_spare_slots(const Network& network) {
  for (int index = 0; index < std::ssize(network.layers); ++index) {
    if (!has_wide_attention(network, index) || network.ring_of(index).sinks > 0) return false;
  }
  return !network.layers.empty() && network.tensors.empty() && network.actions == 1;
}

int ring_tokens(const Network& network, int index, Precision precision) {
  const int slots = network.ring_of(index).slots() + (has_spare_slots(network) ? 1 : 0);
  return round_up(slots * network.layer(index).tokens,
                  has_fp8_cache(network, index, precision) ? kWideChunkKeys : 1);
}

bool has_long_heads(const Attention& layer) {
  const auto is_plain_rms = [](const HeadNorm& norm) {
    return norm.kind == NormKind::kRms && std::ranges::count(norm.bias, 0) == std::ssize(norm.bias);
  };
  return layer.norm_across_heads && layer.head_size == kLongHead && layer.query_group == 1 &&
         layer.width() <= kWidestNorm && is_plain_rms(layer.query_norm) &&
         is_plain_rms(layer.key_norm);
}

void check_precision(const Network& network, Precision precision) {
  bool has_cache = false;
  for (int index = 0; index < std::ssize(network.layers); ++index)
    has_cache = has_cache || has_fp8_cache(network, index, precision);
  if (precision.fp8_attention && !has_cache) {
    throw InputError(
        "--attention fp8 needs heads of 32, 64 or 128, no ALiBi, and a RoPE that turns keys only "
        "once; this model has only bf16");
  }
  if (!precision.fp8_linear) return;
  if (std::ranges::none_of(choose_kernels(network, precision), &KernelChoice::fp8)) {
    throw InputError(
        "--dtype fp8 alone is for large models such as Waypoint and Wan; this one has only bf16, "
        "unless it takes --attention fp8 as well");
  }
  for (const Operation& operation : network.operations) {
    if (std::ranges::any_of(dense_layers(operation),
                            [](const Dense* layer) { return layer->int4.has_value(); })) {
      throw InputError("--dtype fp8 does not go with int4 weights, which multiply in bf16");
    }
  }
}

MemoryUse footprint_of(const Network& network, Precision precision) {
  MemoryUse use{.weights = weight_totals(network, precision).bytes};
  for (int layer = 0; layer < std::ssize(network.layers); ++layer) {
    const RingShape ring = network.ring_of(layer);
    const size_t element = has_fp8_cache(network, layer, precision) ? 1 : sizeof(Bf16);
    use.caches +=
        2 * element * ring_tokens(network, layer, precision) * network.layer(layer).kv_width();
    if (ring.sinks_follow)
      use.caches += sizeof(Bf16) * ring.sinks * network.layer(layer).slot_size();
  }
  for (const StateTensor& tensor : network.tensors) {
    use.caches +=
        tensor.copies() * tensor.size() * (tensor.full_precision ? sizeof(float) : sizeof(Fp16));
  }
  std::vector<Allocation> buffers = buffer_lifetimes(network);
  for (BufferId id = 0; id < std::ssize(buffers); ++id) {
    const BufferShape& shape = network.buffer(id);
    buffers[id].size = shape.size() * (shape.transient ? sizeof(Fp16) : sizeof(float));
  }
  use.scratch = place_allocations(buffers).back();
  return use;
}

double mean_weight_bytes(const Network& network, Precision precision) {
  const WeightTotals totals = weight_totals(network, precision);
  return static_cast<double>(totals.bytes) / static_cast<double>(std::max<size_t>(totals.count, 1));
}

}  // namespace worldgen::gpu
