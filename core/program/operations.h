#pragma once

// The operations that every back end implements. Each reads the buffer `input` and writes `output`,
// for one sequence at a time: one frame of one world under one action.

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/base/int4.h"
#include "core/base/tensor.h"
#include "core/program/functions.h"
#include "core/program/policy.h"
#include "core/program/video.h"

namespace worldgen {

using BufferId = int;  // index into Network::buffers

// y = weight · x + bias
struct Dense {
  Tensor weight;                       // [outputs, inputs], of any floating type
  std::vector<float> bias;             // [outputs]
  std::vector<Tensor> more_rows = {};  // of the weight, if it is stored as several matrices
  bool in_place = false;               // host memory is to hold no fp32 copy of the weight
  // In place of `weight` and `more_rows`. Only in ProjectQkv, GatedLinear and ResidualLinear; the
  // two layers of a GatedLinear have it both or neither, with the same group and input scales.
  std::optional<Int4Matrix> int4 = {};
  // Of a layer that a file may hold in int4; see core/models/common/stored_layers.h.
  std::string name = {};
  std::vector<std::string> sources = {};

  bool empty() const { return bias.empty(); }
  int outputs() const { return static_cast<int>(bias.size()); }
  int inputs() const { return static_cast<int>(int4 ? int4->codes.shape()[0] : weight.shape()[1]); }
  size_t weight_count() const { return empty() ? 0 : bias.size() * static_cast<size_t>(inputs()); }
  size_t stored_bytes() const;
  // Converts one output's weights, from input `first` on.
  void read_row(size_t output, size_t first, std::span<float> out) const;
};

enum class NormKind {
  kRms,    // x / sqrt(mean(x²) + epsilon)
  kLayer,  // the same, after subtracting the mean
  kNone,   // x; in an AdaLn, its scale must be ones and its shift zeros
};

// adaLN: norm(row) * scale + shift. Learned weights are already folded into the two vectors.
struct AdaLn {
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
  int scale = 0;  // offsets into the sequence's row of Pass::adaln
  int shift = 0;
  bool silu = false;  // of the result
};

// Normalises over all pixels and a run of channels, then applies a weight and bias per channel.
struct GroupNorm {
  int groups = 1;
  float epsilon = 0;
  std::vector<float> weight, bias;  // [channels]
};

// output image = SiLU(filter ⋆ norm(input image)), zero-padded after the norm to keep its size.
struct Convolution {
  static constexpr std::string_view kName = "convolution";
  BufferId input = 0, output = 0;
  std::optional<GroupNorm> norm;
  int kernel = 1;  // odd
  Dense dense;     // inputs in (y, x, channel) order
};

// One token for each patch of norm(input image), row by row, followed by the extra tokens.
struct PatchEmbed {
  static constexpr std::string_view kName = "patch_embed";
  BufferId input = 0, output = 0;
  std::optional<GroupNorm> norm;
  int patch = 1;
  Dense dense;                        // inputs in (y, x, channel) order
  std::vector<float> extra_tokens;    // [count, outputs]
  std::vector<float> positions = {};  // [patches, outputs], added to the patches' tokens; or empty
};

// Cross-attention makes its queries from one buffer, and its keys and values from another.
enum class Projection { kAll, kQueries, kKeysAndValues };

// Projects norm(input) to queries, keys and values, and applies the layer's head norms and RoPE.
// The queries are the output; keys and values go to the write slot of the layer's KV cache.
struct ProjectQkv {
  static constexpr std::string_view kName = "project_qkv";
  BufferId input = 0, output = 0;  // without queries, the output is the input and is not written
  AdaLn norm;
  Dense dense;          // outputs: all heads of q, then of k, then of v
  int layer = 0;        // index into Network::layers
  float value_mix = 0;  // v += value_mix · (v₀ − v), where v₀ is what layer 0 wrote in this pass
  Projection parts = Projection::kAll;

  bool has_queries() const { return parts != Projection::kKeysAndValues; }
  bool has_keys() const { return parts != Projection::kQueries; }
};

// softmax(logit_scale · q·k − slope · distance) · v for each head of the input's queries, over
// every token of the visible slots, or those that Attention::over_time leaves. The distance is
// between the places of the key's slot and of the write slot; see RingView.
struct Attend {
  static constexpr std::string_view kName = "attend";
  BufferId input = 0, output = 0;
  int layer = 0;
};

// Attention among the rows of one buffer, with no KV cache, as an encoder has it. A row of the
// input has all heads of q, then of k, then of v.
struct SelfAttend {
  static constexpr std::string_view kName = "self_attend";
  static constexpr int kWidestHead = 512;
  BufferId input = 0, output = 0;
  int heads = 1, head_size = 0;  // even
  float logit_scale = 1;
  // [heads, 2 · rows − 1], or empty. Query i adds entry j − i + rows − 1 to its logit for key j.
  std::vector<float> distance_bias = {};

  int width() const { return heads * head_size; }
};

// Which tokens of its own chunk a token sees.
enum class ChunkMask {
  kOpen,    // all
  kCausal,  // itself and those before it
};

// Gated retention, with a frame as the chunk. A row of the input has four parts of
// width(), q, k, v and u, and then one decay logit for each head, which is read only in
// the last row. With d = head_size and a head's state S [d, d], in fp32:
//   decay  = exp(log(sigmoid(logit)) / decay_divisor)
//   Sᵢ     = decay · S + Σ kⱼᵀvⱼ / √d, over the tokens j that token i sees
//   output = rms_norm(qᵢ·Sᵢ) * SiLU(uᵢ), with no weight
// The new state is the last token's Sᵢ. A sequence starts from the copy that is history, or from
// zero at frame 0, and leaves the new state in the other copy. The frames of a clip go in order,
// each from the state of the one before; the clip as a whole uses the copies of its first frame.
struct Retain {
  static constexpr std::string_view kName = "retain";
  BufferId input = 0, output = 0;
  int tensor = 0;  // index into Network::tensors: [layers, heads, d, d], double-buffered
  int layer = 0;
  int heads = 0, head_size = 0;
  ChunkMask mask = ChunkMask::kOpen;
  float decay_divisor = 1;
  float epsilon = 0;

  int width() const { return heads * head_size; }
};

// output = value(u) * activation(gate(u) + addend), where u = norm(input). Either layer may be
// empty, which leaves its factor out.
struct GatedLinear {
  static constexpr std::string_view kName = "gated_linear";
  BufferId input = 0, output = 0;
  AdaLn norm;
  Dense value, gate;
  std::optional<BufferId> addend = {};  // one row, for every token
  Activation activation = Activation::kSilu;
};

// output += gate * dense(input)
struct ResidualLinear {
  static constexpr std::string_view kName = "residual_linear";
  BufferId input = 0, output = 0;
  Dense dense;
  int gate = 0;  // offset into the sequence's row of Pass::adaln
};

// dense(norm(token)) is one patch of the output image. Extra tokens are dropped.
struct Unpatch {
  static constexpr std::string_view kName = "unpatch";
  BufferId input = 0, output = 0;
  AdaLn norm;
  int patch = 1;
  Dense dense;  // outputs in (y, x, channel) order
};

// output = sample_weight · output + step_size · v + noise_weight · noise, with the pass's numbers.
// The velocity v is the input. In a guided batch, both sequences of a pair take
// v₁ + guidance · (v₀ − v₁).
struct SamplerStep {
  static constexpr std::string_view kName = "sampler";
  BufferId input = 0, output = 0;
  std::optional<BufferId> noise = {};  // draws shaped like the output, one below another
};

// The output may be the input. If it has more channels, the later ones stay as they are.
struct Elementwise {
  static constexpr std::string_view kName = "elementwise";
  BufferId input = 0, output = 0;
  Function function = Function::kCopy;
  float limit = 1;
};

// x * weight / sqrt(mean(x²)) over each pixel's channels.
struct PixelNorm {
  std::vector<float> weight;
  bool silu = false;  // of the result
};

// output = relu(dense ⋆ norm(input) + addend), zero-padded. It reads `frames_read` consecutive
// frames together, and its result is cut into `frames_written` consecutive frames. With a history
// its reads overlap: it takes up to three frames, newest first, of which the oldest may be from
// earlier runs.
struct VideoConvolution {
  static constexpr std::string_view kName = "video_convolution";
  BufferId input = 0, output = 0;
  int kernel = 1;  // odd
  int stride = 1;
  bool upsample = false;  // reads the input at twice the size, by nearest neighbour; no history
  int frames_read = 1, frames_written = 1;
  // Index into Network::tensors: the normed frames that the next run needs, oldest first.
  std::optional<int> history = {};
  StreamStart start = StreamStart::kAllFrames;
  std::optional<PixelNorm> norm = {};
  std::optional<BufferId> addend = {};
  bool relu = false;
  Dense dense = {};  // inputs in (frame, y, x, channel) order
};

// Resizes bilinearly, without antialiasing, between video in [−1, 1] and folded pictures in [0, 1].
// The input is clamped first. A folded picture's channel (colour, i, j) at (y, x) is that colour at
// (fold · y + i, fold · x + j).
struct ResizeVideo {
  static constexpr std::string_view kName = "resize_video";
  BufferId input = 0, output = 0;
  int fold = 1;
  bool to_video = false;
};

// A pilot's input at position `frame`: a patch of the frames in its state or, past the prefix, the
// token picked before. The input buffer holds the PolicySettings.
struct PolicyInput {
  static constexpr std::string_view kName = "policy_input";
  BufferId input = 0, output = 0;
  int frames = 0, plan = 0;  // indices into Network::tensors
  PilotLayout layout;
};

// From the prefix's last position on, picks a token from the input's logits. It writes a
// PlannedToken to the output and to its place in the plan.
struct PickToken {
  static constexpr std::string_view kName = "pick_token";
  BufferId input = 0, output = 0, settings = 0;
  int plan = 0;
  PilotLayout layout;
  std::vector<int32_t> actions;  // the id that each token stands for
};

using Operation = std::variant<Convolution, PatchEmbed, ProjectQkv, Attend, SelfAttend, Retain,
                               GatedLinear, ResidualLinear, Unpatch, SamplerStep, Elementwise,
                               VideoConvolution, ResizeVideo, PolicyInput, PickToken>;

std::string_view operation_name(const Operation& operation);
std::vector<const Dense*> dense_layers(const Operation& operation);  // those that are not empty
const AdaLn* input_norm(const Operation& operation);                 // null if it has none
BufferId input_buffer(const Operation& operation);
BufferId written_buffer(const Operation& operation);
std::vector<BufferId> used_buffers(const Operation& operation);  // those two and any others

}  // namespace worldgen
