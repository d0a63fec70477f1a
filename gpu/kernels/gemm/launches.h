#pragma once

// The kernels of linear layers, as the host calls them.

#include "core/program/functions.h"
#include "gpu/runtime/layouts.h"
#include "gpu/runtime/stream.h"

namespace worldgen::gpu {

// packing.cu

// A matrix, as one of `layers` that alternate in the weights.
struct PackRows {
  Rows<const Bf16> source;  // the stride is a multiple of 8
  int outputs;
  int layer, layers;
  Weights weights;  // in fp8 if it has a longest row
};
void launch_pack_rows(Stream& stream, const PackRows& arguments);

// The same for an Int4Matrix.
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

// For each action: GEMM = weights · vector, plus the bias if that is not null.
struct ProjectVectors {
  Weights weights;
  Rows<float> vectors, products;
  int actions;
};
void launch_project_vectors(Stream& stream, const ProjectVectors& arguments);

// linear.cu

// A norm, cut in two so that it needs no kernel. Whatever writes the residual x also writes
// x * scale and the sums of x and x² over each 32 features. The GEMM that follows is then
// (weights · (x * scale) − mean · (weights · scale)) / deviation + (weights · shift + bias).
struct NormAhead {
  AdaLnVector scale;  // without data, nothing is written
  Panels scaled;
  Rows<float> sums;
};
struct NormedInput {
  Panels scaled;
  Rows<float> sums;
  int features;
  float epsilon;
  AdaLnVector shift_product, scale_product;  // the second has no data unless the norm centres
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
  AdaLnVector gate;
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

// norm_rows.cu, wide_linear.cu, wide_residual.cu

// A GEMM that is not yet in the residual: [split][the batch's rows][features].
struct PartialSums {
  Rows<Bf16> sums;
  int splits = 0;
  const float* bias = nullptr;  // is not in them yet; null for none
};

// Adds gate * (the sum of `pending`) to the residual, then norms and modulates it into `normed`.
struct NormRows {
  Rows<float> residual;
  Panels bf16_residual;  // in its place, with nothing pending
  int features;
  Batch batch;
  PartialSums pending;
  AdaLnVector gate;
  Panels normed;  // null to stop at the residual
  bool divides, centres, silu;
  float epsilon;
  AdaLnVector scale, shift;  // without data, ones and zeros
  Rows<float> lengths;       // if not null, `normed` is fp8 and each row's length goes here
};
void launch_norm_rows(Stream& stream, const NormRows& arguments);

// The input of a large layer, whose sums start from zero. In fp8 a stored kLargestFp8 means
// `bound`, times the row's length if there are any.
struct WideInput {
  Panels panels;
  int rows;
  Lookahead next_weights;
  Rows<float> lengths;
  float bound;
};

void launch_partial_sums(Stream& stream, const Weights& weights, const WideInput& input,
                         const PartialSums& output);

// residual += gate * (GEMM + bias), for a residual in bf16 and a gate that all rows share.
struct Bf16ResidualOutput {
  Panels residual;
  const float* gate;
};
void launch_residual(Stream& stream, const Weights& weights, const WideInput& input,
                     const Bf16ResidualOutput& output);

// SiLU(GEMM + the sequence's row of `bias`). From fp8 it writes fp8, whose bound is the longest row
// of the weights: no GEMM can exceed that. Only a bias that is as large could, and is then clipped.
struct HiddenOutput {
  Panels hidden;
  Rows<float> bias;  // may be null
  int tokens;
};
void launch_hidden(Stream& stream, const Weights& weights, const WideInput& input,
                   const HiddenOutput& output);
// wide_gelu.cu. The same with the weights' own bias and GELU.
void launch_gelu_hidden(Stream& stream, const Weights& weights, const WideInput& input,
                        const HiddenOutput& output);
// In fp8 it adds the weights' bias.
void launch_floats(Stream& stream, const Weights& weights, const WideInput& input, bool silu,
                   Rows<float> output);

// general_linear.cu: any layer in three plain steps, where the kernels above do not fit.

struct NormAnyRows {
  View input;
  Batch batch;
  Panels normed;
  bool divides, centres, silu;
  float epsilon;
  AdaLnVector scale, shift;
};
void launch_norm_any_rows(Stream& stream, const NormAnyRows& arguments);

void launch_floats(Stream& stream, const Weights& weights, Panels input, int rows,
                   Rows<float> output);

// See GatedLinear. With both layers, `projected` alternates groups of 32 of their features.
struct FinishGated {
  Rows<float> projected;
  View output;
  Batch batch;
  bool has_value, has_gate;
  Activation activation;
  Rows<float> addend;  // may be null
};
void launch_finish_gated(Stream& stream, const FinishGated& arguments);

}  // namespace worldgen::gpu
