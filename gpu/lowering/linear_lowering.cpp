// The linear layers over tokens, by the route that kernel_choice.h gave each.

#include "gpu/lowering/lowering.h"

namespace worldgen::gpu {
namespace {

// Splits let tiles be large and still fill the device. They set the order of sums, so their count
// depends on the layer and on one sequence's rows alone.
int split_count(const Weights& weights, int rows) {
  constexpr int kMaxSplits = 4, kRowsThatFill = 768, kMostPanels = 32;
  if (rows >= kRowsThatFill) return 1;
  const int depth = weights.panels * (weights.longest_row == 0 ? 1 : 2);
  int splits = 1;
  while (splits < kMaxSplits && weights.panels % (2 * splits) == 0 &&
         (splits == 1 || depth > splits * kMostPanels)) {
    splits *= 2;
  }
  return splits;
}

// A ring in fp8 is written through one slot in bf16: keys, values, and then layer 0's values, which
// later layers may mix in.
LayerView staged_view(LayerView layer, bool is_first) {
  layer.ring_tokens = layer.tokens;
  layer.keys = layer.stored_keys = 0;
  layer.values = (is_first ? 2 : 1) * layer.at(layer.heads, 0);
  layer.sink_tokens = 0;
  return layer;
}

}  // namespace

record::WideOperand Lowering::fp8_rows(Use use, BufferId like) {
  const BufferShape shape = workspace_.shape(like);
  return {scratch(use, shape.rows(), divide_up(shape.channels, 2), Storage::kPanels),
          scratch(Use::kLengths, shape.rows(), 1, Storage::kFloats)};
}

record::NextNorm Lowering::next_norm(BufferId residual, int scale) {
  const BufferShape shape = workspace_.shape(residual);
  return {scratch(Use::kScaled, shape.rows(), shape.channels, Storage::kPanels),
          scratch(Use::kMoments, shape.rows(), 2 * divide_up(shape.channels, kFeatureGroup),
                  Storage::kFloatRows),
          table_.place(scale, shape.channels)};
}

Weights Lowering::pack_layers() {
  const std::vector<const Dense*> layers = dense_layers(network_.operations[index_]);
  return choice().route == Route::kWide || choice().fp8 ? constants_.pack_wide(layers, choice().fp8)
                                                        : constants_.pack(layers);
}

// Emits the norm's own kernel, if it needs one.
record::GemmOperand Lowering::normed_input(const Weights& weights) {
  const Operation& operation = network_.operations[index_];
  const BufferId input = input_buffer(operation);
  const int rows = workspace_.shape(input).rows(), features = workspace_.shape(input).channels;
  AdaLn norm = *input_norm(operation);
  const record::NextNorm half =
      choice().fused_norm ? next_norm(input, norm.scale) : record::NextNorm{};
  norm.scale = table_.place(norm.scale, features);
  norm.shift = table_.place(norm.shift, features);
  if (choice().fused_norm) {
    Weights unbiased = weights;
    unbiased.bias = nullptr;
    return record::FusedOperand{
        half.scaled, half.sums, norm.epsilon, table_.place_product(weights, norm.shift),
        norm.kind == NormKind::kLayer ? std::optional(table_.place_product(unbiased, norm.scale))
                                      : std::nullopt};
  }
  if (norm.kind == NormKind::kNone && !norm.silu && choice().route == Route::kWide &&
      !choice().fp8 && workspace_.storage(input) == Storage::kPanels) {
    return record::WideOperand{input};
  }
  const record::WideOperand normed =
      choice().fp8 ? fp8_rows(Use::kFp8Normed, input)
                   : record::WideOperand{scratch(Use::kNormed, rows, features, Storage::kPanels)};
  emit(record::Norm{input, std::exchange(pending_, {}), norm, normed,
                    !has_fast_norm(network_, operation)});
  if (choice().route == Route::kWide || choice().fp8) return normed;
  return normed.panels;
}

template <typename Epilogue>
void Lowering::emit_normed_gemm(const Weights& weights, const Epilogue& epilogue) {
  emit(record::Gemm<Epilogue>{epilogue, weights, normed_input(weights)});
}

BufferId Lowering::project_to_floats(const Weights& weights) {
  const int rows = workspace_.shape(input_buffer(network_.operations[index_])).rows();
  const BufferId projected =
      scratch(Use::kProjected, rows, weights.matrix.rows, Storage::kFloatRows);
  emit_normed_gemm(weights, record::ToFloats{projected});
  return projected;
}

void Lowering::lower(const ProjectQkv& op) {
  const LayerView& layer = states_.layer(op.layer);
  // Without queries that buffer only tells the rows.
  const BufferId queries = op.has_queries() ? write_as(op.output, Storage::kPanels) : op.input;
  if (!layer.fp8 || !op.has_keys())
    return emit_projection(op, {queries, layer, states_.layer(0), op.value_mix, {}});
  const BufferId staged =
      scratch(Use::kStaged, 1, 3 * layer.tokens * layer.width(), Storage::kImage);
  const LayerView view = staged_view(layer, op.layer == 0);
  emit_projection(op, {queries, view, staged_view(states_.layer(0), true), op.value_mix, staged});
  emit(record::Fp8Slot{staged, view, layer});
}

void Lowering::emit_projection(const ProjectQkv& op, const record::ToHeads& heads) {
  const Weights weights = pack_layers();
  if (choice().route == Route::kGeneral)
    return emit(record::AnyHeads{heads, project_to_floats(weights), &op});
  if (!has_long_heads(network_.layer(op.layer))) return emit_normed_gemm(weights, heads);
  const BufferId projected = scratch(Use::kProjected, workspace_.shape(op.input).rows(),
                                     op.dense.outputs(), Storage::kImage);
  emit_normed_gemm(weights, record::ToPartialSums{projected});
  emit(record::LongHeads{{heads, projected, &op}, weights.bias});
}

void Lowering::lower(const GatedLinear& op) {
  const Weights weights = pack_layers();
  const auto addend =
      op.addend ? std::optional(read_as(*op.addend, Storage::kFloatRows)) : std::nullopt;
  const bool gelu = op.activation == Activation::kGelu;
  const bool wide_floats = choice().route == Route::kWide && !addend && !gelu &&
                           holds_floats(workspace_.storage(op.output));
  if (choice().route == Route::kGeneral) {
    emit(record::AnyActivation{project_to_floats(weights), op.output, &op, addend});
  } else if (choice().fp8) {
    fp8_output_ = fp8_rows(Use::kFp8Hidden, op.output);
    fp8_output_.bound = weights.longest_row;
    emit_normed_gemm(weights, record::ToHidden{fp8_output_.panels, false, gelu, addend});
  } else if (op.gate.empty() || wide_floats) {
    emit_normed_gemm(weights,
                     record::ToFloats{write_as(op.output, Storage::kFloatRows), !op.gate.empty()});
  } else {
    emit_normed_gemm(weights, record::ToHidden{write_as(op.output, Storage::kPanels),
                                               !op.value.empty(), gelu, addend});
  }
}

record::WideOperand Lowering::residual_input(const ResidualLinear& op) {
  if (index_ > 0 && choices_[index_ - 1].fp8_output) return fp8_output_;
  const BufferId input = read_as(op.input, Storage::kPanels);
  if (!choice().fp8) return {input};
  const record::WideOperand rounded = fp8_rows(Use::kFp8Normed, input);
  emit(record::Norm{input, {}, AdaLn{NormKind::kNone}, rounded});
  return rounded;
}

void Lowering::lower(const ResidualLinear& op) {
  const Weights weights = pack_layers();
  const BufferShape shape = workspace_.shape(op.output);
  const int gate = table_.place(op.gate, shape.channels);
  if (choice().route == Route::kFused) {
    // The kernel always writes for a next norm, if only one that nothing reads.
    return emit(record::Gemm<record::ToResidual>{
        {op.output, gate, next_norm(op.output, choice().next_scale.value_or(op.gate))},
        weights,
        read_as(op.input, Storage::kPanels)});
  }
  record::WideOperand input = residual_input(op);
  if (workspace_.storage(op.output) == Storage::kPanels)
    return emit(record::Gemm<record::ToBf16Residual>{{op.output, gate}, weights, input});
  input.splits = split_count(weights, shape.rows());
  const BufferId sums = scratch(Use::kSums, input.splits * shape.rows(),
                                round_up(shape.channels, kPanelColumns), Storage::kImage);
  emit(record::Gemm<record::ToPartialSums>{{sums}, weights, input});

  const record::Norm add_sums{op.output, record::Pending{sums, input.splits, gate, weights.bias}};
  const size_t next = index_ + 1;
  if (next == choices_.size() || starts_program(network_, next) ||
      !has_fast_norm(network_, network_.operations[next]) ||
      input_buffer(network_.operations[next]) != op.output) {
    return emit(add_sums);
  }
  pending_ = add_sums.pending;
  lowered_.operations.back().finish = add_sums;
}

void Lowering::lower(const Unpatch& op) {
  emit_normed_gemm(pack_layers(),
                   record::ToPatches{write_as(op.output, Storage::kFloats), op.patch});
}

}  // namespace worldgen::gpu
