#pragma once

// What a back end compiles: operations, the buffers and state that they use, and named programs.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/program/operations.h"
#include "core/program/ring.h"

namespace worldgen {

// One sequence's [frames, height, width, channels] activations. Tokens are an image of width 1.
struct BufferShape {
  int height = 1, width = 1, channels = 1;
  bool full_precision = false;  // fp32 on every back end
  int frames = 1;
  // It is written whole and read only by later operations of the same pass, so it may share memory.
  bool transient = false;

  int pixels() const { return height * width; }
  int rows() const { return frames * pixels(); }
  size_t size() const { return static_cast<size_t>(rows()) * static_cast<size_t>(channels); }
};

// norm(head) * weight + bias
struct HeadNorm {
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
  std::vector<float> weight, bias;  // [head_size], or across heads [heads · head_size]
};

constexpr int kNoRope = -1;

// One attention layer. Each sequence has a KV cache for it, [slots, tokens, kv_heads, head_size].
// Cross-attention has a ring of one slot and no RoPE, and takes any number of queries.
struct Attention {
  int ring = 0, rope = 0;  // indices into Network::rings and Network::ropes
  int tokens = 0;          // of one frame
  int heads = 0;           // of queries
  int head_size = 0;       // even
  int query_group = 1;     // this many consecutive heads share a head of keys and values
  HeadNorm query_norm = {}, key_norm = {};
  bool norm_first = true;  // otherwise heads are normed after RoPE
  float logit_scale = 1;
  std::vector<float> slopes = {};  // [heads], of ALiBi; or empty
  bool norm_across_heads = false;  // the two norms take all heads of a token together; norm_first
  // A query sees one key in each slot: that of its own token, or the only one if `tokens` is 1.
  // All queries then have that token's position. It needs absolute RoPE, and heads of 64.
  bool over_time = false;

  int width() const { return heads * head_size; }
  int kv_heads() const { return heads / query_group; }
  int kv_width() const { return kv_heads() * head_size; }
  size_t slot_size() const { return static_cast<size_t>(tokens) * static_cast<size_t>(kv_width()); }
};

// y[2i] = cos[2i]·x[2i] − sin[2i]·x[2i+1] and y[2i+1] = cos[2i+1]·x[2i+1] + sin[2i+1]·x[2i].
// A token uses row place · tokens + token, where the oldest visible frame has place 0. So once the
// window rolls, every cached key moves with every frame.
struct Rope {
  std::vector<float> sin, cos;  // [window · tokens, head_size]
  // Radians a row for each pair, set only if the tables are these sinusoids and norms come first.
  // Logits then depend on distance alone, and a reduced-precision back end may rotate keys once.
  std::vector<double> frequencies;

  // In place of all the above, a token may have the angles token_angles + frame · frame_angles,
  // summed in double precision. Norms then come first, and every back end rotates keys once.
  std::vector<double> token_angles;  // [tokens, head_size / 2]
  std::vector<double> frame_angles;  // [head_size / 2]

  bool absolute() const { return !frame_angles.empty(); }
  bool can_rotate_once() const { return absolute() || !frequencies.empty(); }
};

// What a sequence keeps between runs, beside its KV caches. It starts as zeros.
struct StateTensor {
  std::string name;  // tensors that share a name are saved as one, end to end
  Shape shape;
  bool full_precision = false;
  // Passes read one copy and write the other, and a commit swaps them.
  bool double_buffered = false;

  size_t size() const { return static_cast<size_t>(element_count(shape)); }
  int copies() const { return double_buffered ? 2 : 1; }
};

// Joins a buffer to one of a SequenceStep's inputs or outputs.
struct Port {
  int slot = 0;
  BufferId buffer = 0;
  bool noise = false;        // an input that is not given is seeded noise; otherwise it is zeros
  uint32_t first_noise = 0;  // the element of the noise that it starts at
};

// A run of the network's operations. Programs may overlap, and then share weights.
struct Program {
  std::string name;
  size_t first = 0, end = 0;
  std::vector<Port> inputs = {}, outputs = {};
  // From this operation on, a back end may skip all frames of a clip but the last.
  size_t last_frame_only = SIZE_MAX;
};

struct Network {
  std::vector<BufferShape> buffers;
  std::vector<Operation> operations;
  std::vector<Program> programs;

  std::vector<RingShape> rings;
  std::vector<Rope> ropes;  // all absolute, or none
  std::vector<Attention> layers;
  std::vector<StateTensor> tensors;

  int actions = 1;  // Pass::adaln has a row of adaln_width for each
  int adaln_width = 0;

  BufferId add_buffer(const BufferShape& shape) { return append(buffers, shape); }
  int add_layer(Attention layer) { return append(layers, std::move(layer)); }
  int add_tensor(StateTensor tensor) { return append(tensors, std::move(tensor)); }
  void add(Operation operation) { operations.push_back(std::move(operation)); }

  const BufferShape& buffer(BufferId id) const { return buffers[static_cast<size_t>(id)]; }
  const Attention& layer(int index) const { return layers[static_cast<size_t>(index)]; }
  RingShape ring_of(int index) const { return rings[static_cast<size_t>(layer(index).ring)]; }
  const Rope* rope_of(int index) const {
    return layer(index).rope == kNoRope ? nullptr : &ropes[static_cast<size_t>(layer(index).rope)];
  }
  // How many input frames lie between two reads of a convolution.
  int frames_advanced(const VideoConvolution& op) const {
    return buffer(op.input).frames * op.frames_written / buffer(op.output).frames;
  }
  const Program& program(std::string_view name) const;
  std::optional<BufferId> input(int slot) const;
  std::optional<BufferId> output(int slot) const;

  int longest_window() const;
  bool has_absolute_rope() const { return std::ranges::any_of(ropes, &Rope::absolute); }
  bool can_rotate_keys_once() const { return std::ranges::all_of(ropes, &Rope::can_rotate_once); }

 private:
  template <typename Item>
  static int append(std::vector<Item>& list, Item item) {
    list.push_back(std::move(item));
    return static_cast<int>(list.size()) - 1;
  }
};

// Throws std::logic_error for a network that contradicts itself.
void validate(const Network& network);

// One run of a program, with the adaLN values of one noise level.
struct Pass {
  std::string program;
  std::vector<float> adaln = {};           // [actions, adaln_width]
  float step_size = 0, sample_weight = 1;  // see SamplerStep
  float noise_weight = 0;
  int noise_draw = 0;
};

// Passes that a back end runs as one. The inputs of all are loaded before the first. Outputs are
// stored once, after the last pass that has any.
struct Schedule {
  std::vector<Pass> passes;
};

struct SchedulePorts {
  std::vector<Port> inputs, outputs;
  size_t passes_before_outputs = 0;  // all of them, if there are no outputs
};

SchedulePorts ports_of(const Network& network, const Schedule& schedule);

// Memory that the operations [first, last] use; by default, all of them.
struct Allocation {
  size_t size = 0;
  size_t first = 0, last = SIZE_MAX;
};

// One for each buffer, with the size left at 0.
std::vector<Allocation> buffer_lifetimes(const Network& network);
// An offset for each, such that those in use together do not overlap, and then the total size.
std::vector<size_t> place_allocations(const std::vector<Allocation>& allocations);

}  // namespace worldgen
