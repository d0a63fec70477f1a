#pragma once

// The kernels of a model, as the host calls them.

#include "gpu/layouts.h"
#include "gpu/runtime.h"

namespace worldgen::gpu {

// frame.cu

bool has_hopper_kernels();

struct BeginFrame {
  const Lane* host_lanes;
  const float* host_starts;  // [worlds, sample_size]
  Lane* lanes;
  Rows<float> sample;  // a row for each lane
  int lane_count, lanes_per_world;
  const float* host_controls;  // like `controls`; null if the model has none
  Rows<float> controls;
  // Where keys are rotated once, fills the tables that each lane points to. See Rotation.
  const double* token_angles;
  const double* frame_angles;
  int tokens, head_size;
};
void launch_begin_frame(Stream& stream, const BeginFrame& arguments);

struct AdvanceSample {
  const Lane* lanes;
  Rows<float> sample, velocity;  // without a velocity the sample stays
  int worlds, lanes_per_world;
  float sample_weight, step_size;
  float* host_values;    // null before the last step
  uint8_t* host_pixels;  // null for a latent
};
void launch_advance_sample(Stream& stream, const AdvanceSample& arguments);

// image.cu

struct GroupNormView {
  const float* weight = nullptr;  // null for none
  const float* bias = nullptr;
  int groups = 1;
  float epsilon = 0;
};

// Where a pixel's first channel goes among a lane's patches.
struct alignas(8) PatchPlace {
  int token, column;
};

// Writes norm(image) to `patches` if there are places for its pixels, otherwise to `normed`.
struct NormImage {
  Rows<Bf16> image;
  ImageShape shape;
  GroupNormView norm;
  Batch batch;
  Rows<Bf16> normed;
  Panels patches;
  const PatchPlace* patch_places;
};
void launch_norm_image(Stream& stream, const NormImage& arguments);

// Copies the sample to `patches`, where no stem comes between them.
struct GatherPatches {
  Rows<float> sample;
  ImageShape shape;
  bool clamp;
  Batch batch;
  Panels patches;
  const PatchPlace* patch_places;
};
void launch_gather_patches(Stream& stream, const GatherPatches& arguments);

struct BiasSilu {
  Rows<Bf16> image;
  int rows;
  const float* bias;
};
void launch_bias_silu(Stream& stream, const BiasSilu& arguments);

// convolution.cu

// Reads `image` if it is set, otherwise `sample`.
struct Convolve {
  Rows<Bf16> image;
  Rows<float> sample;
  bool clamp;
  ImageShape shape;  // of the input
  int kernel;
  int lane_count;
  Rows<Bf16> output;
};
bool convolution_fits(const DeviceLimits& limits, int kernel, int channels);
void launch_convolution(Stream& stream, const Weights& weights, const Convolve& arguments);

// packing.cu

struct PackRows {
  Rows<const Bf16> source;  // the stride is a multiple of 8
  int outputs;
  Weights weights;  // in fp8 if it has a longest row
};
void launch_pack_rows(Stream& stream, const PackRows& arguments);

// A FourBitMatrix, as one of `layers` that alternate in the weights.
struct PackCodes {
  Rows<const uint32_t> codes, zeros;
  Rows<const Fp16> scales;
  int inputs, outputs, group;
  int layer, layers;
  Weights weights;
};
void launch_pack_codes(Stream& stream, const PackCodes& arguments);

// Raises `*longest` to the length of the longest row.
struct MeasureRows {
  Rows<const Bf16> source;
  int outputs;
  float* longest;
};
void launch_measure_rows(Stream& stream, const MeasureRows& arguments);

// For each action: product = weights · vector, plus the bias if that is not null.
struct ProjectVectors {
  Weights weights;
  Rows<float> vectors, products;
  int actions;
};
void launch_project_vectors(Stream& stream, const ProjectVectors& arguments);

// linear.cu and qkv.cu

// A norm, cut in two so that it needs no kernel. Whatever writes the residual x also writes
// x * scale and the sums of x and x² over each 32 features. The product that follows is then
// (weights · (x * scale) − mean · (weights · scale)) / deviation + (weights · shift + bias).
struct NormAhead {
  Modulation scale;  // without data, nothing is written
  Panels scaled;
  Rows<float> sums;
};
struct NormedInput {
  Panels scaled;
  Rows<float> sums;
  int features;
  float epsilon;
  Modulation shift_product, scale_product;  // the second has no data unless the norm centres
  Batch batch;
};

struct EmbedOutput {
  Rows<float> residual;
  Rows<const float> addends;  // for each token of a frame
  int patches;                // the tokens after these are their addends alone
  NormAhead norm;
  Batch batch;
};
void launch_embed(Stream& stream, const Weights& weights, Panels input, const EmbedOutput& output);

struct ResidualOutput {
  Rows<float> residual;
  Modulation gate;
  NormAhead norm;
  Batch batch;
};
void launch_residual(Stream& stream, const Weights& weights, Panels input,
                     const ResidualOutput& output);

// The weights alternate groups of 32 value features and 32 gate features.
void launch_gated(Stream& stream, const Weights& weights, const NormedInput& input, Panels output);
void launch_gelu(Stream& stream, const Weights& weights, const NormedInput& input, Panels output);
void launch_floats(Stream& stream, const Weights& weights, const NormedInput& input,
                   Rows<float> output);

struct UnpatchOutput {
  Rows<float> velocity;
  ImageShape shape;
  int patch;
  Batch batch;
};
void launch_unpatch(Stream& stream, const Weights& weights, const NormedInput& input,
                    const UnpatchOutput& output);
void launch_unpatch(Stream& stream, const Weights& weights, Panels input,
                    const UnpatchOutput& output);

struct QkvOutput {
  Panels queries;
  LayerView layer;
  Batch batch;
  Rows<float> projected;  // scratch, needed without has_fast_heads()
};
void launch_qkv(Stream& stream, const Weights& weights, const NormedInput& input,
                const QkvOutput& output);

// norm_rows.cu, wide_linear.cu and wide_qkv.cu

// A product that is not yet in the residual: [split][the batch's rows][features].
struct PartialSums {
  Rows<Bf16> sums;
  int splits = 0;
};

// Adds gate * (the sum of `pending`) to the residual, then norms and modulates it into `normed`.
struct NormRows {
  Rows<float> residual;
  int features;
  Batch batch;
  PartialSums pending;
  Modulation gate;
  Panels normed;  // null to stop at the residual
  bool divides, silu;
  float epsilon;
  Modulation scale, shift;
  Rows<float> lengths;  // if not null, `normed` is fp8 and each row's length goes here
};
void launch_norm_rows(Stream& stream, const NormRows& arguments);

// The input of a large layer without a bias. In fp8 a stored kLargestFp8 means length · bound.
struct WideInput {
  Panels panels;
  int rows;
  Lookahead next_weights;
  Rows<float> lengths;
  float bound;
};

void launch_partial_sums(Stream& stream, const Weights& weights, const WideInput& input,
                         const PartialSums& output);

// SiLU(product + the lane's row of `bias`). From fp8 it writes fp8, whose bound is the longest row
// of the weights: no product can exceed that.
struct HiddenOutput {
  Panels hidden;
  Rows<float> bias;  // may be null
  int tokens;
};
void launch_hidden(Stream& stream, const Weights& weights, const WideInput& input,
                   const HiddenOutput& output);
void launch_floats(Stream& stream, const Weights& weights, const WideInput& input, bool silu,
                   Rows<float> output);

// For heads of 32 or 64 with plain RMS norms, whose keys are rotated once.
struct WideQkvOutput {
  QkvOutput heads;
  float value_mix;
  size_t first_values;  // of layer 0: its offset, and then its ring's index and length
  int first_ring, first_ring_tokens;
};
void launch_wide_qkv(Stream& stream, const Weights& weights, const WideInput& input,
                     const WideQkvOutput& output);

// move_keys.cu

// Gives every cached key the position that it has in this frame.
struct MoveKeys {
  const LayerView* layers;  // on the device
  int layer_count;
  const float* sin;  // [window · tokens, head_size]
  const float* cos;
  Batch batch;
};
void launch_move_keys(Stream& stream, const MoveKeys& arguments, const LayerView& longest_layer);

// retention.cu

// See Retain. In a lane's cache the layer's states begin at `offset`, and again `slot_size` floats
// on.
struct Retention {
  Rows<float> input;
  Panels output;
  size_t offset, slot_size;
  int heads, head_size;
  bool causal;
  float decay_divisor, epsilon;
  Batch batch;
};
void launch_retention(Stream& stream, const Retention& arguments);

// codec.cu

// [frames, height, width, channels] in fp16, with the channels padded. A filter that makes several
// frames at once leaves `interleaved` of them side by side in each pixel.
struct Clip {
  Fp16* data;
  int frames;
  ImageShape shape;
  int interleaved = 1;
};

// Gives each pixel of `to` the frames that a filter reads there together; see CodecLayer.
struct ArrangeFrames {
  Clip from, to;
  Fp16* memory;  // of a layer that remembers: read, then replaced
};
void launch_arrange_frames(Stream& stream, const ArrangeFrames& arguments);

struct LimitLatent {
  Rows<float> latent;
  float limit;
  Clip to;
};
void launch_limit_latent(Stream& stream, const LimitLatent& arguments);

// Between plain video in [−1, 1] and a chain's folded pictures; see Codec.
struct ResizeVideo {
  Clip folded;
  int fold;
  ImageShape video;
  float* values;    // when writing video, may be null
  uint8_t* pixels;  // these two only when writing video
  uint8_t* spoiled;
};
void launch_fold_video(Stream& stream, const ResizeVideo& arguments);
void launch_unfold_video(Stream& stream, const ResizeVideo& arguments);

// attention.cu and wide_attention.cu

struct Attention {
  Panels queries, output;
  LayerView layer;
  Batch batch;
};
void launch_attention(Stream& stream, const Attention& arguments);

// Only on Hopper, for heads of 64, frames of whole chunks, and logits within ±kBoundedLogit.
constexpr int kWideChunkKeys = 128;
constexpr float kBoundedLogit = 40;
void launch_wide_attention(Stream& stream, const Attention& arguments);

}  // namespace worldgen::gpu
