#pragma once

// What operations are lowered to: one record for each kernel. Records name buffers of the workspace
// and places in the adaLN table, so the same ones serve every batch and pass.

#include <optional>
#include <string_view>
#include <variant>

#include "gpu/kernels/attention/launches.h"
#include "gpu/kernels/image/launches.h"
#include "gpu/lowering/adaln_table.h"
#include "gpu/lowering/workspace.h"
#include "gpu/runtime/cudnn_filter.h"

namespace worldgen::gpu::record {

// The three ways in which a GEMM takes its input; see Route.
struct FusedOperand {
  BufferId scaled, sums;
  float epsilon;
  int shift_product;
  std::optional<int> scale_product;
};

struct WideOperand {
  BufferId panels;
  std::optional<BufferId> lengths = {};  // in fp8; see WideInput
  float bound = 1;
  int splits = 1;
  Lookahead next_weights = {};
};

using GemmOperand = std::variant<BufferId, FusedOperand, WideOperand>;

// The first half of a fused norm; see NormAhead.
struct NextNorm {
  BufferId scaled, sums;
  int scale;
};

// Its epilogue is one of the structs below.
template <typename Epilogue>
struct Gemm : Epilogue {
  Weights weights;
  GemmOperand input;
};

struct ToTokens {
  static constexpr std::string_view kName = "gemm: tokens";
  BufferId residual;
  Rows<const float> addends;
  int patches;
  std::optional<NextNorm> next;
};

struct ToResidual {
  static constexpr std::string_view kName = "gemm: residual";
  BufferId residual;
  int gate;
  NextNorm next;
};

struct ToPartialSums {
  static constexpr std::string_view kName = "gemm: partial sums";
  BufferId sums;
};

struct ToBf16Residual {
  static constexpr std::string_view kName = "gemm: bf16 residual";
  BufferId residual;
  int gate;
};

struct ToHeads {
  static constexpr std::string_view kName = "gemm: heads";
  BufferId queries;
  LayerView layer, first_layer;
  float value_mix;
  std::optional<BufferId> staged;  // see QkvOutput
};

struct ToHidden {
  static constexpr std::string_view kName = "gemm: hidden";
  BufferId hidden;
  bool gated = false, gelu = false;
  std::optional<BufferId> addend = {};
};

struct ToFloats {
  static constexpr std::string_view kName = "gemm: fp32";
  BufferId output;
  bool silu = false;
};

struct ToPatches {
  static constexpr std::string_view kName = "gemm: patches";
  BufferId image;
  int patch;
};

struct AnyHeads : ToHeads {
  static constexpr std::string_view kName = "finish_heads";
  BufferId projected;
  const ProjectQkv* operation;
};

struct LongHeads : AnyHeads {
  static constexpr std::string_view kName = "finish_long_heads";
  const float* bias;
};

struct Fp8Slot {
  static constexpr std::string_view kName = "store_fp8_slot";
  BufferId staged;
  LayerView from, to;
};

struct AnyActivation {
  static constexpr std::string_view kName = "finish_gated";
  BufferId projected, output;
  const GatedLinear* operation;
  std::optional<BufferId> addend;
};

// A GEMM that is not yet in the residual.
struct Pending {
  BufferId sums;
  int splits, gate;
  const float* bias;
};

struct Norm {
  static constexpr std::string_view kName = "norm_rows";
  BufferId input;
  std::optional<Pending> pending;
  std::optional<AdaLn> norm = {};  // with places in the table; none only adds what is pending
  WideOperand output = {};
  bool general = false;
};

struct Attention {
  static constexpr std::string_view kName = "attention";
  BufferId queries, output;
  LayerView layer;
  enum class Kernel { kUsual, kWide, kFp8, kOverTime, kLong } kernel;
  bool fp8_output;
  std::optional<BufferId> partials = {};  // see LongAttention
};

struct SelfAttention {
  static constexpr std::string_view kName = "self_attention";
  BufferId padded, output;
  const SelfAttend* operation;
  const float* distance_bias;
};

struct Retention {
  static constexpr std::string_view kName = "retention";
  BufferId input, output;
  gpu::Retention job;  // but for its buffers and batch
};

struct MoveKeys {
  static constexpr std::string_view kName = "move_keys";
  const LayerView* layers;
  int layer_count, tokens, fast_head_size, most_ring_tokens;
};

struct MoveSinks {
  static constexpr std::string_view kName = "move_sinks";
  const LayerView* layers;
  int layer_count;
  LayerView any_layer;
  const double* frame_angles;
};

struct Map {
  static constexpr std::string_view kName = "map_elements";
  Elementwise operation;
};

struct Clear {
  static constexpr std::string_view kName = "clear";
  BufferId buffer;  // in Storage::kFloatRows or kPanels
};

struct Sampler {
  static constexpr std::string_view kName = "advance_sample";
  BufferId velocity, sample;
  std::optional<BufferId> noise;
};

// An image, after its group norm if it has one, as another image or as patches.
struct Regroup {
  static constexpr std::string_view kName = "regroup_image";
  BufferId input, output;
  GroupNormView norm;
  const PatchPlace* patch_places;
};

struct TileConvolution {
  static constexpr std::string_view kName = "convolution";
  BufferId input, output;
  Weights weights;
  int kernel;
};

// One sequence at a time.
struct CudnnConvolution {
  static constexpr std::string_view kName = "cudnn_convolution";
  BufferId input, output;
  CudnnFilter filter;
  const Fp16* bias = nullptr;  // null if there is no bias, addend or ReLU
  std::optional<BufferId> addend = {};
  const float* silu_bias = nullptr;  // for a bias and SiLU after it
};

// These take one sequence at a time too. A history's sequence is filled in at the launch.
struct Arrange {
  static constexpr std::string_view kName = "arrange_frames";
  BufferId input;
  std::optional<BufferId> output;
  History history;
};

struct PassFirstFrame : Arrange {
  static constexpr std::string_view kName = "pass_first_frame";
};

struct NormPixels {
  static constexpr std::string_view kName = "norm_pixels";
  BufferId input, output;
  const float* weight;
  bool silu;
};

struct WindowConvolution {
  static constexpr std::string_view kName = "convolve_video";
  BufferId input, output;
  std::optional<BufferId> addend;
  History history;
  const Fp16* weights;
  const float* bias;
  int tile_width;
};

struct Resize {
  static constexpr std::string_view kName = "resize_video";
  ResizeVideo operation;
};

struct Policy {
  static constexpr std::string_view kName = "policy";
  PilotLayout layout;
  BufferId settings, output;
  size_t plan, frames = 0;
  std::optional<BufferId> logits = {};  // picks a token; otherwise it gathers the input
  const int32_t* actions = nullptr;
};

}  // namespace worldgen::gpu::record

namespace worldgen::gpu {

using Record =
    std::variant<record::Gemm<record::ToTokens>, record::Gemm<record::ToResidual>,
                 record::Gemm<record::ToPartialSums>, record::Gemm<record::ToBf16Residual>,
                 record::Gemm<record::ToHeads>, record::Gemm<record::ToHidden>,
                 record::Gemm<record::ToFloats>, record::Gemm<record::ToPatches>, record::AnyHeads,
                 record::LongHeads, record::AnyActivation, record::Norm, record::Attention,
                 record::Fp8Slot, record::SelfAttention, record::Retention, record::MoveKeys,
                 record::MoveSinks, record::Map, record::Clear, record::Sampler, record::Regroup,
                 record::TileConvolution, record::CudnnConvolution, record::Arrange,
                 record::PassFirstFrame, record::NormPixels, record::WindowConvolution,
                 record::Resize, record::Policy>;

// What changes from one launch of a record to the next.
struct LaunchContext {
  Stream& stream;
  const Workspace& workspace;
  const AdaLnTable& table;
  const DevicePass& pass;
  Batch batch;
  int group_size;  // 2 if guided
  int chunk;       // see StepBatch
};

void launch(const Record& record, const LaunchContext& context);

}  // namespace worldgen::gpu
