#pragma once

// Every kernel, as the host calls it.

#include "gpu/layouts.h"
#include "gpu/runtime.h"

namespace worldgen::gpu {

// frame.cu

struct BeginFrame {
  const Lane* host_lanes;
  const float* host_starts;  // [worlds, sample_size]
  Lane* lanes;
  Rows<float> sample;  // a row for each lane
  int lane_count, lanes_per_world;
  // Where keys are rotated once, fills the tables that each lane points to.
  const double* frequencies;
  int tokens, head_size;
};
void launch_begin_frame(Stream& stream, const BeginFrame& arguments);

struct AdvanceSample {
  const Lane* lanes;
  Rows<float> sample, velocity;  // without a velocity the sample stays
  int worlds, lanes_per_world;
  float step_size;
  float* host_values;  // null before the last step
  uint8_t* host_pixels;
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

// linear.cu and qkv.cu

struct NormedInput {
  Rows<float> residual;
  int features;
  float epsilon;
  bool centred;
  Modulation scale, shift;
  Batch batch;
};

struct EmbedOutput {
  Rows<float> residual;
  Rows<const float> extra_tokens;
  int patches;
  Batch batch;
};
void launch_embed(Stream& stream, const Weights& weights, Panels input, const EmbedOutput& output);

struct ResidualOutput {
  Rows<float> residual;
  Modulation gate;
  Batch batch;
};
void launch_residual(Stream& stream, const Weights& weights, Panels input,
                     const ResidualOutput& output);

// The weights alternate groups of 32 value features and 32 gate features.
void launch_gated(Stream& stream, const Weights& weights, const NormedInput& input, Panels output);

struct UnpatchOutput {
  Rows<float> velocity;
  ImageShape shape;
  int patch;
  Batch batch;
};
void launch_unpatch(Stream& stream, const Weights& weights, const NormedInput& input,
                    const UnpatchOutput& output);

struct QkvOutput {
  Panels queries;
  LayerView layer;
  Batch batch;
  Rows<float> projected;  // scratch, needed without has_fast_heads()
};
void launch_qkv(Stream& stream, const Weights& weights, const NormedInput& input,
                const QkvOutput& output);

// Gives every cached key the position that it has in this frame.
struct MoveKeys {
  const LayerView* layers;  // on the device
  int layer_count;
  const float* sin;  // [window · tokens, head_size]
  const float* cos;
  Batch batch;
};
void launch_move_keys(Stream& stream, const MoveKeys& arguments, const LayerView& longest_layer);

// attention.cu

struct Attention {
  Panels queries, output;
  LayerView layer;
  Batch batch;
};
void launch_attention(Stream& stream, const Attention& arguments);

}  // namespace worldgen::gpu
