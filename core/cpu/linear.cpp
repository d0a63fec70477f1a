#include "core/cpu/linear.h"

#include <algorithm>
#include <vector>

namespace worldgen::cpu {

Linear::Linear(const Machine& machine, std::initializer_list<const Dense*> layers)
    : kernels_(machine.kernels),
      layers_(layers.size()),
      depth_((*layers.begin())->inputs()),
      width_(machine.padded((*layers.begin())->outputs())),
      weights_(layers_ * width_ * depth_),
      bias_(Floats::zeros(layers_ * width_)) {
  const size_t panel = kernels_.panel;
  std::vector<float> stored(panel * depth_);  // [panel, inputs]
  float* weights = weights_.data();
  float* bias = bias_.data();
  for (size_t column = 0; column < width_; column += panel) {
    for (const Dense* layer : layers) {
      const size_t outputs = std::min(panel, layer->bias.size() - column);
      if (outputs < panel) std::ranges::fill(stored, 0.0F);
      layer->weight.read_floats(column * depth_, {stored.data(), outputs * depth_});
      for (size_t k = 0; k < depth_; ++k) {
        for (size_t i = 0; i < panel; ++i) *weights++ = stored[i * depth_ + k];
      }
      std::copy_n(&layer->bias[column], outputs, bias);
      bias += panel;
    }
  }
}

void Linear::apply(ConstRows in, Block block, Rows out, size_t layer) const {
  const size_t panel = kernels_.panel, start = block.column * layers_ + layer * panel;
  const float* weights = weights_.data() + start * depth_;
  kernels_.multiply({.left = in.from(block.rows.first),
                     .right = {weights, panel},
                     .out = out,
                     .addend = {bias_.data() + start, 0},
                     .rows = block.rows.count,
                     .depth = depth_,
                     .columns = panel,
                     .upcoming = weights + panel * depth_});
}

NormedLinear::NormedLinear(const Machine& machine, BufferId input, const ModulatedNorm& norm,
                           std::initializer_list<const Dense*> layers)
    : Linear(machine, layers), machine_(machine), input_(input), norm_(norm) {}

void NormedLinear::normalize(const Wave& wave) const {
  constexpr size_t kTaskRows = 18;
  wave.for_rows(tokens(), kTaskRows, [&](Lane& lane, Range rows) {
    machine_.kernels.modulated_norm(lane.buffers[input_].from(rows.first), rows.count,
                                    machine_.program.buffer(input_).channels, norm_,
                                    lane.modulation, normed(lane).from(rows.first));
  });
}

void NormedLinear::project(const Wave& wave, size_t rows) const {
  normalize(wave);
  for_blocks(wave, rows, [&](Lane& lane, Block block) {
    apply(normed(lane), block, projected(lane).from(block.rows.first, block.column));
  });
}

}  // namespace worldgen::cpu
