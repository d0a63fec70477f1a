#pragma once

// Which kernels each linear layer takes. It follows from shapes alone, with no CUDA at hand.

#include <optional>
#include <vector>

#include "core/program/backend.h"

namespace worldgen::gpu {

// What multiplies in fp8. With both, so does every other linear layer of the blocks.
struct Precision {
  bool fp8_linear = false;     // the large QKV projections and MLPs
  bool fp8_attention = false;  // and its KV caches are in fp8; see has_fp8_cache()
};

enum class Route {
  // One kernel a layer, as small layers are bound by the count of kernels. The GEMM that writes the
  // residual does half of the next norm, and the GEMM that reads it does the other half.
  kFused,
  // For large layers. A GEMM into the residual leaves partial sums, and one small
  // kernel adds them up and does the next norm.
  kWide,
  // A norm, a GEMM into fp32 and a last kernel, for whatever the other two cannot do.
  kGeneral,
};

struct KernelChoice {
  Route route = Route::kGeneral;
  bool fp8 = false;
  bool fp8_output = false;             // for the next operation alone
  bool fused_norm = false;             // a general layer may still take its input as kFused does
  std::optional<int> next_scale = {};  // of a layer that writes the residual for such a norm
};

constexpr int kLeastSharedBytes = 99 * 1024;  // of any card

// One for each operation.
std::vector<KernelChoice> choose_kernels(const Network& network, Precision precision,
                                         int shared_bytes = kLeastSharedBytes);

// Whether norm_rows.cu can do this norm, and so also take in partial sums and write fp8.
bool has_fast_norm(const Network& network, const Operation& operation);
bool starts_program(const Network& network, size_t operation);
// Whether a buffer is a residual that stays in bf16, where GEMMs add to it and read it themselves.
bool is_bf16_residual(const Network& network, const std::vector<KernelChoice>& choices,
                      BufferId buffer);
// Whether its heads are of 64, its frames are whole chunks and its logits are bounded.
bool has_wide_attention(const Network& network, int index);
bool has_fp8_cache(const Network& network, int index, Precision precision);
// Whether every ring has a spare slot, for a cache pass that runs together with the next step.
bool has_spare_slots(const Network& network);
int ring_tokens(const Network& network, int index, Precision precision);  // as allocated
// Whether long_heads.cu can finish its heads.
bool has_long_heads(const Attention& layer);

// Throws InputError if the precision means nothing for the network.
void check_precision(const Network& network, Precision precision);

// What one sequence needs, but for padding and other small parts.
MemoryUse footprint_of(const Network& network, Precision precision);
double mean_weight_bytes(const Network& network, Precision precision);

}  // namespace worldgen::gpu
