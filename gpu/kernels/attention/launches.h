#pragma once

// The kernels that write and read KV caches and retention states, as the host calls them.

#include "gpu/kernels/gemm/launches.h"

namespace worldgen::gpu {

// qkv.cu and wide_qkv.cu

struct QkvOutput {
  Panels queries;
  LayerView layer;
  Batch batch;
  Rows<Bf16> staged;  // for a ring in fp8, a row for each sequence takes its state's place

  WORLDGEN_HOST_DEVICE Bf16* cache_of(int sequence) const {
    return staged.data != nullptr ? staged.at(sequence, 0) : batch.sequences[sequence].state;
  }
  WORLDGEN_HOST_DEVICE int write_slot(int sequence, int ring) const {
    return staged.data != nullptr ? 0 : batch.sequences[sequence].rings[ring].write_slot;
  }
};
// Needs has_fast_heads(), and no grouped queries.
void launch_qkv(Stream& stream, const Weights& weights, const NormedInput& input,
                const QkvOutput& output);

struct MixedQkvOutput {
  QkvOutput heads;
  float value_mix;
  size_t first_values;  // of layer 0: its offset, and then its ring's index and length
  int first_ring, first_ring_tokens;
};
// For heads of 32 or 64 with one plain RMS norm, whose keys are rotated once. The weights may
// be those of the queries alone.
void launch_wide_qkv(Stream& stream, const Weights& weights, const WideInput& input,
                     const MixedQkvOutput& output);

// For any layer, after a GEMM into fp32.
struct FinishHeads : MixedQkvOutput {
  Rows<float> projected;
  bool has_queries, has_keys;  // see Projection
};
void launch_finish_heads(Stream& stream, const FinishHeads& arguments);

// long_heads.cu. For heads of kLongHead with an RMS norm across them, whose keys are rotated once
// or never, after a GEMM in one split.
struct FinishLongHeads : QkvOutput {
  PartialSums projected;
  bool has_queries, has_keys;
};
void launch_finish_long_heads(Stream& stream, const FinishLongHeads& arguments);

// fp8_slot.cu. Rounds the keys and values that a projection has staged, into the write slot.
struct StoreFp8Slot {
  Rows<Bf16> staged;
  LayerView from, to;
  Batch batch;
};
void launch_store_fp8_slot(Stream& stream, const StoreFp8Slot& arguments);

// move_keys.cu

// Gives every cached key the position that it has in this frame. The layers share their RoPE.
struct MoveKeys {
  const LayerView* layers;  // on the device
  int layer_count;
  Batch batch;
};
// `fast_head_size` is 0 for the layers of launch_finish_heads(), whose arithmetic it then repeats.
void launch_move_keys(Stream& stream, const MoveKeys& arguments, int fast_head_size,
                      int most_ring_tokens);
// See RingShape::sinks_follow. `frame_angles` are those of the layers' RoPE.
struct MoveSinks : MoveKeys {
  const double* frame_angles;
};
void launch_move_sinks(Stream& stream, const MoveSinks& arguments, const LayerView& any_layer);

// retention.cu

// See Retain. In a sequence's state the layer's states begin at `offset`, and again `slot_size`
// floats on.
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

// attention.cu

struct AttentionJob {
  Panels queries, output;
  LayerView layer;
  Batch batch;
  int chunk;        // see StepBatch
  bool fp8_output;  // only from a ring in fp8, or over time
};
void launch_attention(Stream& stream, const AttentionJob& arguments);

// time_attention.cu. See Attention::over_time.
void launch_time_attention(Stream& stream, const AttentionJob& arguments);

// These three are in warpgroup/ for Hopper, and in warp/ for other cards. None has ALiBi.

// See has_wide_attention().
void launch_wide_attention(Stream& stream, const AttentionJob& arguments);

// See has_fp8_cache().
void launch_fp8_attention(Stream& stream, const AttentionJob& arguments);

// For heads of kLongHead.
struct LongAttention : AttentionJob {
  float* partials;  // kPartialRows by kPartialFloats for each chunk; may be null
};
constexpr int kPartialRows = 132 * 128, kPartialFloats = kLongHead + 4;
void launch_long_attention(Stream& stream, const LongAttention& arguments);

// self_attention.cu

// See SelfAttend.
struct SelfAttention {
  View input;
  Panels padded, output;  // the first is scratch for the input, with each head padded to panels
  int heads, head_size;
  float logit_scale;
  const float* distance_bias;  // may be null
  Batch batch;
};
void launch_self_attention(Stream& stream, const SelfAttention& arguments);

}  // namespace worldgen::gpu
