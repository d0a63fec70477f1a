#include "core/models/toy_wm/random_weights.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "core/models/toy_wm/layout.h"
#include "core/models/toy_wm/positions.h"
#include "core/program/memory_check.h"

namespace worldgen::toy_wm {
namespace {

class Initialiser {
 public:
  Initialiser(const Spec& spec, uint64_t seed) : spec_(spec), generator_(seed) {}

  std::vector<float> values(const TensorLayout& tensor) {
    const auto& [name, shape, holds_indices] = tensor;
    std::vector<float> result(static_cast<size_t>(element_count(shape)));
    const auto has = [&](const char* part) { return tensor.name.find(part) != std::string::npos; };
    if (holds_indices) {
      fill_positions(name.back(), result);
    } else if (has("rope_seq.")) {
      fill_sinusoids(has("sins"), static_cast<size_t>(shape.back()), result);
      if (spec_.rope_type == RopeType::kLearn) add_noise(0, 0.05, result);
    } else if (name == "action_vector.low" || name == "action_vector.high") {
      std::ranges::fill(result, has("low") ? -1 : 1);
    } else if (has("decay.bias")) {
      add_noise(0, 3, result);  // so that heads differ in how fast they forget
    } else if (has("bias") || has(".b_")) {
      add_noise(0, 0.05, result);
    } else if (shape.size() == 1) {
      // Logits are unscaled, so the head norms start small.
      const double gain = has("selfattn.") ? std::pow(spec_.head_size(), -0.125) : 1;
      add_noise(gain, 0.1 * gain, result);
    } else if (has("_emb.")) {
      add_noise(0, 1, result);
    } else {
      const int64_t fan_in = has(".W_") ? spec_.d_model : element_count(shape) / shape.front();
      add_noise(0, 1 / std::sqrt(3 * static_cast<double>(fan_in)), result);
    }
    return result;
  }

 private:
  // Uniform, from the generator's own bits: the standard fixes those, but not its distributions.
  void add_noise(double mean, double deviation, std::vector<float>& values) {
    const double half_range = std::sqrt(3.0) * deviation;
    for (float& value : values) {
      const double unit = static_cast<double>(generator_() >> 40) * 0x1p-23 - 1;
      value += static_cast<float>(mean + half_range * unit);
    }
  }

  void fill_sinusoids(bool sine, size_t width, std::vector<float>& table) const {
    const auto frequencies = sinusoid_frequencies(static_cast<int>(width), spec_.rope_base);
    for (size_t i = 0; i < table.size(); ++i) {
      const size_t position = i / width;
      const double angle = static_cast<double>(position) * frequencies[i % width / 2];
      table[i] = static_cast<float>(sine ? std::sin(angle) : std::cos(angle));
    }
  }

  void fill_positions(char axis, std::vector<float>& positions) const {
    const int columns = spec_.width / spec_.patch_size;
    for (size_t i = 0; i < positions.size(); ++i) {
      const int frame = static_cast<int>(i) / spec_.tokens();
      const int token = static_cast<int>(i) % spec_.tokens();
      const int in_frame = axis == 'x' ? token % columns : token / columns;
      positions[i] = static_cast<float>(axis == 't' ? frame : in_frame);
    }
  }

  const Spec& spec_;
  std::mt19937_64 generator_;
};

}  // namespace

TensorMap random_weights(const Spec& spec, uint64_t seed, int least_actions) {
  validate(spec);
  Variant variant;
  variant.actions = std::max(variant.actions, least_actions);
  variant.stem_norms = spec.d_model / 2 % kStemGroups == 0;
  if (spec.rope_type == RopeType::kVid) {
    const int64_t run = spec.head_size() / 6 * 2L;
    variant.axes = {{'x', spec.width / spec.patch_size, run},
                    {'y', spec.height / spec.patch_size + 1, run},  // the register has its own row
                    {'t', spec.n_window, run}};
  }
  const std::vector<TensorLayout> layout = state_dict_layout(spec, variant);
  double count = 0;
  for (const TensorLayout& tensor : layout) {
    count += static_cast<double>(element_count(tensor.shape));
  }
  check_made_up_weights(count * sizeof(float));

  Initialiser initialiser(spec, seed);
  TensorMap weights;
  for (const TensorLayout& tensor : layout) {
    weights.emplace(tensor.name, Tensor(tensor.shape, initialiser.values(tensor)));
  }
  return weights;
}

}  // namespace worldgen::toy_wm
