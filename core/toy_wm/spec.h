#pragma once

namespace worldgen::toy_wm {

enum class Generation { kDit, kDitDforce };
enum class RopeType { kRope, kLearn, kVid };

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

  int head_size() const { return d_model / n_heads; }
  int patches() const { return (height / patch_size) * (width / patch_size); }
  int tokens() const { return patches() + 1; }  // with the register
};

// Throws InputError, naming the config key, for a shape that is impossible or past the limits.
void validate(const Spec& spec);

}  // namespace worldgen::toy_wm
