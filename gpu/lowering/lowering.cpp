#include "gpu/lowering/lowering.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

namespace worldgen::gpu {
namespace {

// The first panels of each split.
Lookahead first_weights(const Weights& weights, int splits) {
  constexpr size_t kAheadBytes = 2 << 20;
  const size_t split_bytes = weights.bytes() / splits;
  return {weights.matrix.data, splits,
          static_cast<int>(std::min(split_bytes, kAheadBytes / splits)), split_bytes};
}

void print(std::string_view title, const KernelChoice& choice, const std::vector<Record>& records) {
  constexpr std::array kRoutes = {" (fused)", " (wide)", ""};
  fmt::print(stderr, "{}{}{}\n", title, kRoutes.at(static_cast<size_t>(choice.route)),
             choice.fp8 ? " in fp8" : "");
  for (const Record& record : records) {
    fmt::print(stderr, "  {}\n", std::visit([](const auto& each) { return each.kName; }, record));
  }
}

}  // namespace

Lowering::Lowering(const Network& network, const std::vector<KernelChoice>& choices, Stream& stream,
                   Constants& constants, Workspace& workspace, const States& states,
                   AdaLnTable& table)
    : network_(network),
      stream_(stream),
      constants_(constants),
      workspace_(workspace),
      states_(states),
      table_(table),
      choices_(choices) {}

LoweredNetwork Lowering::lower_all() && {
  const bool prints = std::getenv("WORLDGEN_PRINT_KERNELS") != nullptr;
  for (const Operation& operation : network_.operations) {
    lowered_.operations.emplace_back();
    std::visit([this](const auto& each) { lower(each); }, operation);
    for (Record& conversion : std::exchange(conversions_, {})) emit(std::move(conversion));
    if (prints) print(operation_name(operation), choice(), lowered_.operations.back().records);
    ++index_;
  }
  constants_.finish_packing();
  if (states_.key_form() == KeyForm::kUnpositioned) add_key_moves();
  add_sink_moves();
  link_weight_prefetches();
  return std::move(lowered_);
}

BufferId Lowering::scratch(Use use, int rows, int channels, Storage storage) {
  const auto [found, fresh] = scratch_.try_emplace({use, rows, channels, storage});
  if (fresh) found->second = workspace_.add({rows, 1, channels}, storage);
  return found->second;
}

BufferId Lowering::stand_in(BufferId buffer, Storage storage, int interleaved) {
  if (workspace_.storage(buffer) == storage && workspace_.interleaved(buffer) == interleaved)
    return buffer;
  return workspace_.add(BufferShape(workspace_.shape(buffer)), storage, interleaved,
                        {0, index_, index_});
}

BufferId Lowering::read_as(BufferId buffer, Storage storage, int interleaved) {
  const BufferId copy = stand_in(buffer, storage, interleaved);
  if (copy != buffer) emit(record::Map{{buffer, copy}});
  return copy;
}

BufferId Lowering::write_as(BufferId buffer, Storage storage, int interleaved) {
  const BufferId copy = stand_in(buffer, storage, interleaved);
  if (copy != buffer) conversions_.emplace_back(record::Map{{copy, buffer}});
  return copy;
}

// For kernels that take fp32 rows of any stride.
BufferId Lowering::read_floats(BufferId buffer) {
  return holds_floats(workspace_.storage(buffer)) ? buffer : read_as(buffer, Storage::kFloats);
}

// One kernel for all layers that share their RoPE and their arithmetic.
void Lowering::add_key_moves() {
  std::map<std::tuple<int, int, int>, std::vector<LayerView>> groups;
  for (size_t index = 0; index < choices_.size(); ++index) {
    const auto* project = std::get_if<ProjectQkv>(&network_.operations[index]);
    if (project == nullptr) continue;
    const Attention& layer = network_.layer(project->layer);
    groups[{layer.rope, layer.tokens, choices_[index].route == Route::kFused ? layer.head_size : 0}]
        .push_back(states_.layer(project->layer));
  }
  for (const auto& [key, layers] : groups) {
    lowered_.prologue.emplace_back(record::MoveKeys{
        constants_.upload(layers), static_cast<int>(layers.size()), std::get<1>(key),
        std::get<2>(key), std::ranges::max(layers, {}, &LayerView::ring_tokens).ring_tokens});
  }
}

// One kernel for all layers of one shape and RoPE.
void Lowering::add_sink_moves() {
  std::map<std::pair<int, int>, std::vector<LayerView>> groups;
  for (int index = 0; index < std::ssize(network_.layers); ++index) {
    const LayerView& view = states_.layer(index);
    if (view.sink_tokens > 0 && network_.rope_of(index) != nullptr)
      groups[{network_.layer(index).rope, view.heads}].push_back(view);
  }
  for (const auto& [key, layers] : groups) {
    lowered_.prologue.emplace_back(record::MoveSinks{
        constants_.upload(layers), static_cast<int>(layers.size()), layers.front(),
        constants_.upload(network_.ropes[key.first].frame_angles)});
  }
}

// Memory would be idle between two wide GEMMs, so each asks for the next one's first weights.
void Lowering::link_weight_prefetches() {
  record::WideOperand* previous = nullptr;
  const auto link = [&](auto& each) {
    if constexpr (requires { std::get_if<record::WideOperand>(&each.input); }) {
      auto* input = std::get_if<record::WideOperand>(&each.input);
      if (input == nullptr) return;
      if (previous != nullptr) previous->next_weights = first_weights(each.weights, input->splits);
      previous = input;
    }
  };
  for (LoweredOperation& operation : lowered_.operations) {
    for (Record& each : operation.records) std::visit(link, each);
  }
}

void Lowering::lower(const Attend& op) {
  using Kernel = record::Attention::Kernel;
  constexpr int kKeysWorthCutting = 2048;
  const Attention& layer = network_.layer(op.layer);
  const LayerView& view = states_.layer(op.layer);
  const Kernel kernel = view.fp8                                               ? Kernel::kFp8
                        : layer.over_time                                      ? Kernel::kOverTime
                        : layer.head_size == kLongHead && layer.slopes.empty() ? Kernel::kLong
                        : has_wide_attention(network_, op.layer)               ? Kernel::kWide
                                                                               : Kernel::kUsual;
  // A mean of values in e4m3 needs no scale.
  if (choice().fp8_output)
    fp8_output_ = {fp8_rows(Use::kFp8Hidden, op.output).panels, {}, kLargestFp8};
  record::Attention attention{
      read_as(op.input, Storage::kPanels),
      choice().fp8_output ? fp8_output_.panels : write_as(op.output, Storage::kPanels), view,
      kernel, choice().fp8_output};
  if (kernel == Kernel::kLong && stream_.limits().hopper && view.ring_tokens >= kKeysWorthCutting)
    attention.partials = scratch(Use::kPartials, kPartialRows, kPartialFloats, Storage::kFloats);
  emit(attention);
}

void Lowering::lower(const SelfAttend& op) {
  const BufferShape padded = {workspace_.shape(op.input).rows(), 1,
                              3 * op.heads * round_up(op.head_size, kPanelColumns)};
  emit(record::SelfAttention{
      workspace_.add(padded, Storage::kPanels), write_as(op.output, Storage::kPanels), &op,
      op.distance_bias.empty() ? nullptr : constants_.upload(op.distance_bias)});
}

void Lowering::lower(const Retain& op) {
  const size_t first = size_t{1} * op.layer * op.width() * op.head_size;
  emit(record::Retention{read_floats(op.input),
                         write_as(op.output, Storage::kPanels),
                         {{},
                          {},
                          states_.tensor_offset(op.tensor) + first * sizeof(float) / sizeof(Bf16),
                          network_.tensors.at(op.tensor).size(),
                          op.heads,
                          op.head_size,
                          op.mask == ChunkMask::kCausal,
                          op.decay_divisor,
                          op.epsilon,
                          {}}});
}

// The sample is a port, and so in fp32.
void Lowering::lower(const SamplerStep& op) {
  emit(record::Sampler{read_floats(op.input), op.output, op.noise});
}

void Lowering::lower(const PolicyInput& op) {
  emit(record::Policy{op.layout, op.input, write_as(op.output, Storage::kFloats),
                      states_.tensor_offset(op.plan), states_.tensor_offset(op.frames)});
}

void Lowering::lower(const PickToken& op) {
  emit(record::Policy{op.layout, op.settings, write_as(op.output, Storage::kFloats),
                      states_.tensor_offset(op.plan), 0, read_floats(op.input),
                      constants_.upload(op.actions)});
}

void Lowering::lower(const Elementwise& op) {
  if (op.function == Function::kZero && op.input == op.output &&
      (workspace_.storage(op.output) == Storage::kFloatRows ||
       workspace_.storage(op.output) == Storage::kPanels)) {
    return emit(record::Clear{op.output});
  }
  emit(record::Map{op});
}

}  // namespace worldgen::gpu
