#include "tests/backend/shapes.h"

#include <doctest/doctest.h>

#include "core/toy_wm/model.h"
#include "core/toy_wm/random_weights.h"

namespace worldgen::test {
namespace {

using toy_wm::RopeType;
using toy_wm::Spec;

struct Frame {
  int width, height, channels, patch;
};

Spec dit(Frame frame, int heads, int head_size, int window, RopeType rope = RopeType::kRope,
         int blocks = 2) {
  return {.width = frame.width,
          .height = frame.height,
          .in_channels = frame.channels,
          .patch_size = frame.patch,
          .d_model = heads * head_size,
          .n_heads = heads,
          .n_blocks = blocks,
          .n_window = window,
          .rope_type = rope};
}

Spec dforce(Spec spec, bool norm_first) {
  spec.generation = toy_wm::Generation::kDitDforce;
  spec.ln_first = norm_first;
  return spec;
}

}  // namespace

std::shared_ptr<const Model> TestShape::build() const {
  TensorMap weights = toy_wm::random_weights(spec);
  for (auto& [key, tensor] : weights) {
    if (key.find("selfattn.ln") == std::string::npos) continue;
    std::vector<float> values = tensor.floats();
    for (float& value : values) value *= head_gain;
    tensor = Tensor(tensor.shape(), std::move(values));
  }
  return toy_wm::build_model(spec, weights);
}

const std::vector<TestShape>& test_shapes() {
  using enum TestShape::Size;
  using enum RopeType;
  // The stem has group norms where the width is a multiple of 64.
  static const std::vector<TestShape> shapes = {
      {"head-16", kSmall, dit({12, 12, 3, 3}, 4, 16, 4)},
      {"head-32-learned", kSmall, dit({20, 12, 3, 2}, 2, 32, 5, kLearn)},
      {"head-64-four-channels", kSmall, dit({16, 8, 4, 4}, 2, 64, 3)},
      {"head-24-video", kSmall, dit({14, 10, 3, 2}, 2, 24, 5, kVid)},
      {"head-66-one-channel", kSmall, dit({9, 15, 1, 3}, 2, 66, 3)},
      {"head-6-one-patch", kSmall, dit({5, 5, 3, 5}, 3, 6, 4)},
      {"window-1", kSmall, dit({8, 8, 3, 2}, 2, 16, 1)},
      {"window-2", kSmall, dit({7, 11, 3, 1}, 2, 32, 2)},
      {"dforce-norm-after", kSmall, dforce(dit({12, 18, 3, 3}, 2, 32, 6), false)},
      {"dforce-norm-first", kSmall, dforce(dit({12, 12, 4, 2}, 3, 16, 4), true)},
      {"dforce-video-norm-first", kSmall, dforce(dit({12, 16, 3, 4}, 2, 24, 3, kVid), true)},
      {"dforce-learned-head-66", kSmall, dforce(dit({10, 6, 1, 2}, 1, 66, 3, kLearn), false)},
      // Logits of about ±40, where the CPU changes its softmax, and far past what exp() can take.
      {"large-logits", kSmall, dit({16, 16, 3, 2}, 2, 16, 6), 2.2F},
      {"huge-logits", kSmall, dit({16, 16, 3, 2}, 2, 32, 6), 6},
      {"published-dit", kReal, dit({24, 24, 3, 3}, 20, 16, 30)},
      {"published-dforce", kReal, dforce(dit({24, 24, 3, 3}, 12, 32, 30), false)},
      {"sample", kReal, dit({32, 32, 3, 4}, 6, 32, 30)},
      {"many-tokens", kExtreme, dit({46, 38, 3, 2}, 2, 32, 3, kRope, 1)},
      {"wide", kExtreme, dit({4, 2, 3, 2}, 24, 64, 2, kRope, 1)},
  };
  return shapes;
}

void for_each_shape(TestShape::Size largest, const std::function<void(const TestShape&)>& check) {
  for (const TestShape& shape : test_shapes()) {
    if (shape.size > largest) continue;
    SUBCASE(shape.name.c_str()) { check(shape); }
  }
}

}  // namespace worldgen::test
