#pragma once

// The kernels without weights, at the two ends of a run or a pass, as the host calls them.

#include "core/program/functions.h"
#include "core/program/policy.h"
#include "gpu/runtime/layouts.h"
#include "gpu/runtime/stream.h"

namespace worldgen::gpu {

// step.cu

// Of the code that the current card runs.
KernelTraits kernel_traits();

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array has no device functions

struct PortView {
  Rows<float> buffer;
  int channels, rows;  // of one sequence; 0 for a slot without a port
  bool noise;
  uint32_t first_noise;
};

// See Rope's absolute angles.
struct RopeAngles {
  const double* token_angles;
  const double* frame_angles;
  int tokens, head_size;
  int offset;  // in Batch::rope_tables
};

// Brings the sequences to the device, loads their inputs and fills their RoPE tables.
struct BeginRun {
  const Sequence* host_sequences;
  Sequence* sequences;
  int count;
  PortView inputs[kMaxInputs];
  const RopeAngles* ropes;  // on the device
  int rope_count;
  Rows<float> rope_tables;
};
void launch_begin_run(Stream& stream, const BeginRun& arguments);

struct StoreOutputs {
  Batch batch;
  PortView outputs[kMaxOutputs];
};
void launch_store_outputs(Stream& stream, const StoreOutputs& arguments);

// NOLINTEND(modernize-avoid-c-arrays)

struct AdvanceSample {
  Batch batch;
  Rows<float> velocity, sample;
  int channels;
  int group_size;  // 2 if guided
  float sample_weight, step_size;
  Rows<float> noise;  // from this pass's draw on; null for none
  int noise_rows;     // of a sequence
  float noise_weight;
};
void launch_advance_sample(Stream& stream, const AdvanceSample& arguments);

// It also converts between any two storages.
struct MapElements {
  View input, output;
  int rows;
  Function function;
  float limit;
};
void launch_map_elements(Stream& stream, const MapElements& arguments);

struct ClearRows {
  Rows<float> buffer;  // with whole panels
  int rows;
};
void launch_clear_rows(Stream& stream, const ClearRows& arguments);

// policy.cu

struct PolicyJob {
  PilotLayout layout;
  Batch batch;
  Rows<float> settings, output;
  size_t plan;  // an offset in the state
};

struct GatherPolicyInput : PolicyJob {
  size_t frames;
};
void launch_gather_policy_input(Stream& stream, const GatherPolicyInput& arguments);

struct PickTokens : PolicyJob {
  Rows<float> logits;
  const int32_t* actions;  // of each token
};
void launch_pick_tokens(Stream& stream, const PickTokens& arguments);

}  // namespace worldgen::gpu
