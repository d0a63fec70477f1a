#pragma once

#include <algorithm>
#include <vector>

#include "core/program/operations.h"

namespace worldgen::toy_wm {

constexpr float kRmsEpsilon = 1e-6F;

enum class Generation { kDit, kDitDforce };
enum class RopeType { kRope, kLearn, kVid, kNeox, kAlibi };
enum class Stem { kConv, kLinear };
enum class Block { kSerial, kParallel };
enum class Prediction { kVelocity, kFrame };

// A config's `model:` section. The defaults are the published `dit` shape.
struct Spec {
  Generation generation = Generation::kDit;  // model_id
  int width = 24;
  int height = 24;
  int in_channels = 3;
  int patch_size = 3;
  int d_model = 320;
  int n_heads = 20;
  int n_blocks = 8;
  int n_window = 30;
  int time_steps = 1000;    // T
  double rope_base = 5000;  // C
  RopeType rope_type = RopeType::kRope;
  bool ln_first = false;

  // Our own options.
  int rope_dim = 0;  // how many features of a head turn; 0 for all
  Stem stem = Stem::kConv;
  Block block = Block::kSerial;
  Prediction prediction = Prediction::kVelocity;
  bool scale_logits = false;
  int sink_frames = 0;
  int prefix_frames = 0;
  std::vector<int> retention_layers = {};  // blocks, in rising order
  ChunkMask retention_mask = ChunkMask::kOpen;
  int action_dim = 0;  // of an action that is a vector; 0 if it is an id
  bool reward_head = false;

  int head_size() const { return d_model / n_heads; }
  int patches() const { return (height / patch_size) * (width / patch_size); }
  int tokens() const { return patches() + 1; }  // with the register
  bool retains(int layer) const { return std::ranges::binary_search(retention_layers, layer); }
  // Whether the checkpoint has RoPE tables. Otherwise they follow from the config.
  bool stores_rotation() const {
    return rope_type != RopeType::kNeox && rope_type != RopeType::kAlibi && rope_dim == 0;
  }
  // Neither a linear stem nor ALiBi tells a token where it is in the frame.
  bool has_position_table() const { return stem == Stem::kLinear || rope_type == RopeType::kAlibi; }
};

// Throws InputError, naming the config key, for a shape that is impossible or past the limits.
void validate(const Spec& spec);

}  // namespace worldgen::toy_wm
