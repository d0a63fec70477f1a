#pragma once

// How data lies in device memory. Shared by the host code and the kernels.

#include <cstddef>
#include <cstdint>

#include "core/base/host_device.h"
#include "core/program/ring.h"
#include "core/program/slots.h"

namespace worldgen::gpu {

using Bf16 = uint16_t;
using Fp16 = uint16_t;

constexpr float kLog2E = 1.44269504F;  // queries are stored times this, so attention uses exp2
constexpr float kLargestFp8 = 448;     // of e4m3

WORLDGEN_HOST_DEVICE constexpr int divide_up(int value, int unit) {
  return (value + unit - 1) / unit;
}
WORLDGEN_HOST_DEVICE constexpr int round_up(int value, int unit) {
  return divide_up(value, unit) * unit;
}

constexpr int kPanelColumns = 64;
constexpr int kPanelRowBytes = 128;
constexpr int kFeatureGroup = 32;    // output features that four neighbouring threads finish
constexpr int kChannelPadding = 16;  // one step of a matrix instruction
constexpr int kMaxTileRows = 128;
constexpr int kMaxTileWidth = 256;
constexpr int kWidestNorm = 8192;      // of a row that norm_rows.cu keeps in registers
constexpr int kWidestRetention = 128;  // of a head whose state fits in shared memory

// A bf16 matrix as [panel of 64 columns][row][64], with each row's eight 16-byte pieces permuted by
// its number. That is how tensor cores read shared memory, so loading a tile is one plain copy.
// An fp8 matrix is stored the same way, as if each two neighbours were one bf16.
struct Panels {
  Bf16* data = nullptr;
  int rows = 0;  // allocated; a multiple of 8

  WORLDGEN_HOST_DEVICE size_t index(unsigned row, unsigned column) const {
    const size_t line = size_t{column / kPanelColumns} * static_cast<unsigned>(rows) + row;
    return line * kPanelColumns + ((column % kPanelColumns) ^ (row % 8 * 8));
  }
  WORLDGEN_HOST_DEVICE Bf16* at(int row, int column) const { return data + index(row, column); }
};

// The features of each group of 32 are reordered so that a thread's accumulators are 8 neighbours.
WORLDGEN_HOST_DEVICE constexpr int packed_row(int feature) {
  return (feature & ~30) | (feature & 6) << 2 | (feature & 24) >> 2;
}

// Where `output` of one of `layers` goes when they alternate in groups of 32 features.
WORLDGEN_HOST_DEVICE constexpr int interleaved_feature(int output, int layer, int layers) {
  return (output / kFeatureGroup * layers + layer) * kFeatureGroup + output % kFeatureGroup;
}

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array has no device functions
// 32 rows of one panel in int4. A weight is (code − zero) · scale · its input's factor.
// A word has the eight codes that tensor cores want from one lane, of a row's first or second half.
struct alignas(16) Int4Block {
  uint32_t codes[2][2][32][2];    // [row / 16][column / 32][lane][row / 8 % 2]
  uint32_t steps[kFeatureGroup];  // two bf16: the scale, and above it −(128 + zero)

  WORLDGEN_HOST_DEVICE uint32_t& word(unsigned row, unsigned column) {
    return codes[row / 16 % 2][column / 32 % 2][row % 8 * 4 + column % 8 / 2][row / 8 % 2];
  }
  WORLDGEN_HOST_DEVICE static constexpr int shift(int column) {
    return column / 8 % 4 * 4 + column % 2 * 16;
  }
};
// NOLINTEND(modernize-avoid-c-arrays)

WORLDGEN_HOST_DEVICE constexpr int panel_bytes(int rows, bool is_int4) {
  return is_int4 ? rows / kFeatureGroup * static_cast<int>(sizeof(Int4Block))
                 : rows * kPanelRowBytes;
}

struct Weights {
  Panels matrix;  // a row for each packed_row(feature)
  const float* bias = nullptr;
  int panels = 0;
  bool passing = false;   // the model is too large for L2 to keep this until its next use
  float longest_row = 0;  // in fp8, the length that is stored as kLargestFp8
  // [panels · 64] in int4, where the matrix is Int4Block [panel][rows / 32].
  const Bf16* input_factors = nullptr;

  WORLDGEN_HOST_DEVICE bool is_int4() const { return input_factors != nullptr; }
  WORLDGEN_HOST_DEVICE Int4Block* block(unsigned panel, unsigned row) const {
    return reinterpret_cast<Int4Block*>(matrix.data) +
           (panel * static_cast<unsigned>(matrix.rows) + row) / kFeatureGroup;
  }
  size_t bytes() const { return static_cast<size_t>(panel_bytes(matrix.rows, is_int4())) * panels; }
};

// Memory that a later kernel will read, as `runs` pieces that lie `stride` bytes apart.
struct Lookahead {
  const void* data = nullptr;
  int runs = 0, bytes = 0;
  size_t stride = 0;
};

// [sequence · rows of a sequence + row][stride]; columns past the real ones are zero.
template <typename Element>
struct Rows {
  Element* data = nullptr;
  int stride = 0;

  WORLDGEN_HOST_DEVICE Element* at(int row, int column) const {
    return data + static_cast<size_t>(row) * stride + column;
  }
};

struct ImageShape {
  int height = 0, width = 0, channels = 0;

  WORLDGEN_HOST_DEVICE int pixels() const { return height * width; }
};

enum class Storage {
  kFloats,     // fp32 rows, unpadded
  kFloatRows,  // fp32 rows, padded to whole panels
  kImage,      // bf16 rows, padded to kChannelPadding
  kVideo,      // the same in fp16
  kPanels,     // bf16 Panels
};

WORLDGEN_HOST_DEVICE constexpr bool holds_floats(Storage storage) {
  return storage == Storage::kFloats || storage == Storage::kFloatRows;
}

// A buffer in any storage, for the general kernels.
struct View {
  void* data = nullptr;
  Storage storage = Storage::kFloats;
  int stride = 0;  // of a row; with panels, how many rows are allocated
  int channels = 0;
  int pixels = 1;       // of a frame
  int interleaved = 1;  // this many consecutive frames lie side by side in each pixel
};

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array has no device functions

// A SequenceStep as kernels read it, so that a graph need not change between runs.
struct alignas(16) Sequence {
  Bf16* state = nullptr;  // null in a sequence that only pads the batch
  int64_t frame = 0;
  int64_t sink_shift = 0;
  RingView rings[kMaxRings];
  // The visible slot that each write slot stands for: itself, unless it is the spare one.
  int32_t own_slots[kMaxRings] = {};
  int32_t action = 0;
  int32_t state_copy = 0;
  float guidance = 1;
  bool continues_clip = false;
  const float* device_action = nullptr;
  uint64_t seed = 0, noise_index = 0;
  const float* inputs[kMaxInputs] = {};
  float* values[kMaxOutputs] = {};
  uint8_t* pixels[kMaxOutputs] = {};
  uint8_t* not_finite = nullptr;
};

// NOLINTEND(modernize-avoid-c-arrays)

struct Batch {
  const Sequence* sequences = nullptr;
  int sequence_count = 0;
  int tokens = 0;  // the rows of one sequence, in the buffer at hand
  // Where keys are rotated once, a row for each sequence. Each RoPE's part of that row is
  // [sin and cos, tokens, head_size].
  Rows<float> rope_tables;

  WORLDGEN_HOST_DEVICE int rows() const { return sequence_count * tokens; }
};

// One vector of a pass's adaLN table for each action, padded with zeros to whole panels.
struct AdaLnVector {
  const float* data = nullptr;
  int stride = 0;  // 0 with one action, which spares a wait for the sequence

  WORLDGEN_HOST_DEVICE const float* of(const Sequence& sequence) const {
    return stride == 0 ? data : data + static_cast<size_t>(sequence.action) * stride;
  }
};

struct HeadNormView {
  const float* weight = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
  bool centred = false;
  float inverse_size = 0;  // of a head; 0, with an epsilon of 1, for no norm
};

WORLDGEN_HOST_DEVICE constexpr bool has_fast_heads(int head_size) {
  return head_size == 16 || head_size == 32 || head_size == 64;
}
constexpr int kLongHead = 2 * kPanelColumns;
constexpr int kWideChunkKeys = 128;  // that the kernels for large frames take at a time
WORLDGEN_HOST_DEVICE constexpr unsigned ring_permutation(unsigned head_size, unsigned token) {
  return token % 8 * head_size / kPanelColumns * 8;
}

// One attention layer. Its three rings are [head][slot · tokens + token][head_size], at offsets
// into a sequence's state. Where keys are rotated once, `stored_keys` is `keys`. A token's 16-byte
// pieces are permuted so that tensor cores can read a plain copy; with heads of 64 that makes a
// panel. A head of kLongHead lies as two of those.
struct LayerView {
  size_t keys = 0, values = 0, stored_keys = 0;
  int ring = 0;
  int tokens = 0, ring_tokens = 0;  // of a slot, and of all
  int heads = 0, head_size = 0;     // of keys and values
  int query_group = 1;
  HeadNormView query_norm, key_norm;
  bool norm_first = true;
  float logit_scale = 1;
  int rope_offset = 0;         // in Batch::rope_tables, where keys are rotated once; or kNoTable
  const float* sin = nullptr;  // these two, [window · tokens, head_size], where they are not
  const float* cos = nullptr;
  const float* slopes = nullptr;  // of ALiBi, for each head
  // Where sinks follow the ring, a shorter ring has their keys as they were made.
  size_t sink_keys = 0;
  int sink_tokens = 0;
  bool norm_across_heads = false;
  bool fp8 = false;  // keys and values are e4m3, in rings of whole chunks; sink_keys stay bf16

  static constexpr int kNoTable = -1;

  WORLDGEN_HOST_DEVICE int width() const { return heads * head_size; }
  WORLDGEN_HOST_DEVICE int query_heads() const { return heads * query_group; }
  WORLDGEN_HOST_DEVICE int query_width() const { return width() * query_group; }
  // A token's feature i lies at i ^ permutation.
  WORLDGEN_HOST_DEVICE int permutation(int ring_token) const {
    return has_fast_heads(head_size) ? ring_permutation(head_size, ring_token) : 0;
  }
  WORLDGEN_HOST_DEVICE bool moves_keys() const { return stored_keys != keys; }
  WORLDGEN_HOST_DEVICE size_t at(int head, int ring_token) const {
    return (static_cast<size_t>(head) * ring_tokens + ring_token) * head_size;
  }
  // Of one feature, for any head size, in a ring of `length` tokens.
  WORLDGEN_HOST_DEVICE size_t index(int head, int ring_token, int feature, int length) const {
    if (head_size == kLongHead)
      return Panels{nullptr, length}.index(ring_token, head * kLongHead + feature);
    return (static_cast<size_t>(head) * length + ring_token) * head_size +
           (feature ^ permutation(ring_token));
  }
  WORLDGEN_HOST_DEVICE size_t index(int head, int ring_token, int feature) const {
    return index(head, ring_token, feature, ring_tokens);
  }

  // In bytes. Tensor cores read fp8 in blocks of 8 rows by 16 of the values that they sum over:
  // features for keys, and tokens for values. Those tokens are in the order in which a thread
  // comes by their weights.
  WORLDGEN_HOST_DEVICE size_t fp8_key(int head, int ring_token, int feature) const {
    return at(head, ring_token / 8 * 8) + (feature / 16 * 128 + ring_token % 8 * 16 + feature % 16);
  }
  WORLDGEN_HOST_DEVICE static constexpr int fp8_place(int token) {
    return token % 8 / 2 * 4 + token % 16 / 8 * 2 + token % 2;
  }
  WORLDGEN_HOST_DEVICE size_t fp8_value(int head, int ring_token, int feature) const {
    const int token = ring_token % kWideChunkKeys;
    return at(head, ring_token - token) + (feature / 8 * 8 * kWideChunkKeys + token / 16 * 128 +
                                           feature % 8 * 16 + fp8_place(token));
  }
};

}  // namespace worldgen::gpu
