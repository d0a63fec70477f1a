#include "gpu/lowering/records.h"

#include <array>

#include "gpu/kernels/step/launches.h"

namespace worldgen::gpu {
namespace {

using namespace record;

// Fills in each record's addresses, and calls its kernel.
class Launcher : LaunchContext {
 public:
  explicit Launcher(const LaunchContext& context) : LaunchContext(context) {}

  void operator()(const Gemm<ToTokens>& r) const {
    launch_embed(stream, r.weights, panels(r.input),
                 {floats(r.residual), r.addends, r.patches, r.next ? ahead(*r.next) : NormAhead{},
                  rows_of(r.residual)});
  }

  void operator()(const Gemm<ToResidual>& r) const {
    launch_residual(stream, r.weights, panels(r.input),
                    {floats(r.residual), vector(r.gate), ahead(r.next), rows_of(r.residual)});
  }

  void operator()(const Gemm<ToPartialSums>& r) const {
    launch_partial_sums(stream, r.weights, wide(r.input),
                        {workspace.image(r.sums), std::get<WideOperand>(r.input).splits});
  }

  void operator()(const Gemm<ToBf16Residual>& r) const {
    launch_residual(stream, r.weights, wide(r.input),
                    Bf16ResidualOutput{workspace.panels(r.residual), vector(r.gate).data});
  }

  void operator()(const Gemm<ToHeads>& r) const {
    if (is_fused(r.input)) return launch_qkv(stream, r.weights, fused(r.input), heads(r).heads);
    launch_wide_qkv(stream, r.weights, wide(r.input), heads(r));
  }

  void operator()(const Gemm<ToHidden>& r) const {
    const Panels hidden = workspace.panels(r.hidden);
    if (is_fused(r.input))
      return (r.gated ? launch_gated : launch_gelu)(stream, r.weights, fused(r.input), hidden);
    (r.gelu ? launch_gelu_hidden : launch_hidden)(
        stream, r.weights, wide(r.input), {hidden, floats(r.addend), rows_of(r.hidden).tokens});
  }

  void operator()(const Gemm<ToFloats>& r) const {
    if (is_fused(r.input)) {
      launch_floats(stream, r.weights, fused(r.input), floats(r.output));
    } else if (std::holds_alternative<WideOperand>(r.input)) {
      launch_floats(stream, r.weights, wide(r.input), r.silu, floats(r.output));
    } else {
      launch_floats(stream, r.weights, panels(r.input), rows_of(r.output).rows(), floats(r.output));
    }
  }

  void operator()(const Gemm<ToPatches>& r) const {
    UnpatchOutput output{floats(r.image), workspace.image_shape(r.image), r.patch, {}};
    if (is_fused(r.input)) {
      output.batch = fused(r.input).batch;
      return launch_unpatch(stream, r.weights, fused(r.input), output);
    }
    output.batch = rows_of(std::get<BufferId>(r.input));
    launch_unpatch(stream, r.weights, panels(r.input), output);
  }

  void operator()(const AnyHeads& r) const {
    launch_finish_heads(stream, {heads(r), floats(r.projected), r.operation->has_queries(),
                                 r.operation->has_keys()});
  }

  void operator()(const LongHeads& r) const {
    launch_finish_long_heads(stream, {heads(r).heads,
                                      {workspace.image(r.projected), 1, r.bias},
                                      r.operation->has_queries(),
                                      r.operation->has_keys()});
  }

  void operator()(const record::Fp8Slot& r) const {
    launch_store_fp8_slot(stream, {workspace.image(r.staged), r.from, r.to, batch});
  }

  void operator()(const AnyActivation& r) const {
    const GatedLinear& op = *r.operation;
    launch_finish_gated(stream,
                        {floats(r.projected), workspace.view(r.output), rows_of(r.output),
                         !op.value.empty(), !op.gate.empty(), op.activation, floats(r.addend)});
  }

  void operator()(const Norm& r) const {
    const AdaLn norm = r.norm.value_or(AdaLn{});
    const Panels normed = r.norm ? workspace.panels(r.output.panels) : Panels{};
    const bool divides = norm.kind != NormKind::kNone;
    const bool modulates = r.norm && (divides || r.general);
    const AdaLnVector scale = modulates ? vector(norm.scale) : AdaLnVector{},
                      shift = modulates ? vector(norm.shift) : AdaLnVector{};
    if (r.general) {
      return launch_norm_any_rows(
          stream, {workspace.view(r.input), rows_of(r.input), normed, divides,
                   norm.kind == NormKind::kLayer, norm.silu, norm.epsilon, scale, shift});
    }
    const bool in_bf16 = workspace.storage(r.input) == Storage::kPanels;
    launch_norm_rows(stream, {floats(r.input), in_bf16 ? workspace.panels(r.input) : Panels{},
                              workspace.shape(r.input).channels, rows_of(r.input),
                              r.pending ? PartialSums{workspace.image(r.pending->sums),
                                                      r.pending->splits, r.pending->bias}
                                        : PartialSums{},
                              r.pending ? vector(r.pending->gate) : AdaLnVector{}, normed, divides,
                              norm.kind == NormKind::kLayer, norm.silu, norm.epsilon, scale, shift,
                              floats(r.output.lengths)});
  }

  void operator()(const record::Attention& r) const {
    constexpr std::array kLaunches = {launch_attention, launch_wide_attention, launch_fp8_attention,
                                      launch_time_attention};
    const AttentionJob job{workspace.panels(r.queries),
                           workspace.panels(r.output),
                           r.layer,
                           rows_of(r.queries),
                           chunk,
                           r.fp8_output};
    if (r.kernel == record::Attention::Kernel::kLong)
      return launch_long_attention(stream, {job, floats(r.partials).data});
    kLaunches.at(static_cast<size_t>(r.kernel))(stream, job);
  }

  void operator()(const record::SelfAttention& r) const {
    const SelfAttend& op = *r.operation;
    launch_self_attention(
        stream, {workspace.view(op.input), workspace.panels(r.padded), workspace.panels(r.output),
                 op.heads, op.head_size, op.logit_scale, r.distance_bias, rows_of(op.input)});
  }

  void operator()(const record::Retention& r) const {
    gpu::Retention job = r.job;
    job.input = floats(r.input);
    job.output = workspace.panels(r.output);
    job.batch = rows_of(r.input);
    launch_retention(stream, job);
  }

  // Attention reads past keys before it waits, so this overlaps nothing.
  void operator()(const record::MoveKeys& r) const {
    launch_move_keys(stream, {r.layers, r.layer_count, with_rows(r.tokens)}, r.fast_head_size,
                     r.most_ring_tokens);
    stream.separate();
  }

  void operator()(const record::MoveSinks& r) const {
    launch_move_sinks(stream, {{r.layers, r.layer_count, batch}, r.frame_angles}, r.any_layer);
    stream.separate();
  }

  void operator()(const Map& r) const {
    const Elementwise& op = r.operation;
    launch_map_elements(stream, {workspace.view(op.input), workspace.view(op.output),
                                 rows_of(op.input).rows(), op.function, op.limit});
  }

  void operator()(const Clear& r) const {
    Rows<float> words = floats(r.buffer);
    const bool in_bf16 = workspace.storage(r.buffer) == Storage::kPanels;
    if (in_bf16) words.stride /= 2;
    launch_clear_rows(
        stream, {words, in_bf16 ? workspace.panels(r.buffer).rows : rows_of(r.buffer).rows()});
  }

  void operator()(const Sampler& r) const {
    const BufferId draws = r.noise.value_or(r.sample);
    const Rows<float> noise = {
        floats(draws).at(pass.noise_draw * workspace.shape(r.sample).rows(), 0),
        floats(draws).stride};
    launch_advance_sample(
        stream, {rows_of(r.sample), floats(r.velocity), floats(r.sample),
                 workspace.shape(r.sample).channels, group_size, pass.sample_weight, pass.step_size,
                 r.noise && pass.noise_weight != 0 ? noise : Rows<float>{},
                 workspace.shape(draws).rows(), pass.noise_weight});
  }

  void operator()(const Regroup& r) const {
    const ImageShape shape = workspace.image_shape(r.input);
    if (holds_floats(workspace.storage(r.input))) {
      return launch_gather_patches(stream, {floats(r.input), shape, rows_of(r.output),
                                            workspace.panels(r.output), r.patch_places});
    }
    launch_norm_image(stream,
                      {workspace.image(r.input), shape, r.norm, rows_of(r.output),
                       workspace.image(r.output), workspace.panels(r.output), r.patch_places});
  }

  void operator()(const TileConvolution& r) const {
    const bool from_floats = holds_floats(workspace.storage(r.input));
    launch_convolution(stream, r.weights,
                       {from_floats ? Rows<Bf16>{} : workspace.image(r.input), floats(r.input),
                        workspace.image_shape(r.input), r.kernel, batch.sequence_count,
                        workspace.image(r.output)});
  }

  void operator()(const CudnnConvolution& r) const {
    for (int i = 0; i < batch.sequence_count; ++i) {
      r.filter.apply(clip(r.input, i).data, clip(r.output, i).data, r.bias,
                     r.addend ? clip(*r.addend, i).data : nullptr);
    }
    if (r.silu_bias == nullptr) return;
    launch_bias_silu(stream, {workspace.image(r.output), rows_of(r.output).rows(), r.silu_bias});
  }

  void operator()(const Arrange& r) const {
    for (int i = 0; i < batch.sequence_count; ++i) launch_arrange_frames(stream, frames(r, i));
  }

  void operator()(const PassFirstFrame& r) const {
    for (int i = 0; i < batch.sequence_count; ++i) launch_pass_first_frame(stream, frames(r, i));
  }

  void operator()(const record::NormPixels& r) const {
    for (int i = 0; i < batch.sequence_count; ++i) {
      launch_norm_pixels(stream, {clip(r.input, i), clip(r.output, i), r.weight,
                                  workspace.shape(r.input).channels, r.silu});
    }
  }

  void operator()(const WindowConvolution& r) const {
    for (int i = 0; i < batch.sequence_count; ++i) {
      launch_video_convolution(
          stream, {clip(r.input, i), clip(r.output, i), of_sequence(r.history, i),
                   r.addend ? clip(*r.addend, i).data : nullptr, r.weights, r.bias, r.tile_width});
    }
  }

  void operator()(const Resize& r) const {
    const ResizeVideo& op = r.operation;
    const BufferId folded = op.to_video ? op.input : op.output,
                   video = op.to_video ? op.output : op.input;
    for (int i = 0; i < batch.sequence_count; ++i) {
      (op.to_video ? launch_unfold_video : launch_fold_video)(
          stream, {clip(folded, i), op.fold, workspace.image_shape(video),
                   floats(video).at(i * workspace.shape(video).rows(), 0)});
    }
  }

  void operator()(const Policy& r) const {
    const PolicyJob job{r.layout, batch, floats(r.settings), floats(r.output), r.plan};
    if (r.logits) return launch_pick_tokens(stream, {job, floats(r.logits), r.actions});
    launch_gather_policy_input(stream, {job, r.frames});
  }

 private:
  Batch with_rows(int rows) const {
    return {batch.sequences, batch.sequence_count, rows, batch.rope_tables};
  }
  Batch rows_of(BufferId buffer) const { return with_rows(workspace.shape(buffer).rows()); }
  AdaLnVector vector(int place) const { return table.at(pass, place); }
  Rows<float> floats(std::optional<BufferId> buffer) const {
    return buffer ? workspace.floats(*buffer) : Rows<float>{};
  }

  Clip clip(BufferId buffer, int sequence) const {
    const BufferShape& shape = workspace.shape(buffer);
    const Rows<Fp16> rows = workspace.image(buffer);
    return {rows.at(sequence * shape.rows(), 0),
            shape.frames,
            {shape.height, shape.width, rows.stride},
            workspace.interleaved(buffer)};
  }

  History of_sequence(History history, int sequence) const {
    if (history.reads > history.advance) history.sequence = batch.sequences + sequence;
    return history;
  }

  ArrangeFrames frames(const Arrange& r, int sequence) const {
    return {clip(r.input, sequence), r.output ? clip(*r.output, sequence) : Clip{},
            of_sequence(r.history, sequence)};
  }

  NormAhead ahead(const NextNorm& next) const {
    return {vector(next.scale), workspace.panels(next.scaled), floats(next.sums)};
  }

  MixedQkvOutput heads(const ToHeads& r) const {
    return {{workspace.panels(r.queries), r.layer, rows_of(r.queries),
             r.staged ? workspace.image(*r.staged) : Rows<Bf16>{}},
            r.value_mix,
            r.first_layer.values,
            r.first_layer.ring,
            r.first_layer.ring_tokens};
  }

  static bool is_fused(const GemmOperand& input) {
    return std::holds_alternative<FusedOperand>(input);
  }
  Panels panels(const GemmOperand& input) const {
    return workspace.panels(std::get<BufferId>(input));
  }

  NormedInput fused(const GemmOperand& any) const {
    const auto& input = std::get<FusedOperand>(any);
    return {workspace.panels(input.scaled),
            floats(input.sums),
            workspace.shape(input.scaled).channels,
            input.epsilon,
            vector(input.shift_product),
            input.scale_product ? vector(*input.scale_product) : AdaLnVector{},
            rows_of(input.scaled)};
  }

  WideInput wide(const GemmOperand& any) const {
    const auto& input = std::get<WideOperand>(any);
    const int rows = rows_of(input.panels).rows();
    // With more rows, arithmetic is the limit and memory has time to spare.
    return {workspace.panels(input.panels), rows,
            rows <= 2 * kMaxTileRows ? input.next_weights : Lookahead{}, floats(input.lengths),
            input.bound};
  }
};

}  // namespace

void launch(const Record& record, const LaunchContext& context) {
  std::visit(Launcher(context), record);
}

}  // namespace worldgen::gpu
