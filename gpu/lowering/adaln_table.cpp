#include "gpu/lowering/adaln_table.h"

#include <algorithm>
#include <utility>

#include "gpu/kernels/gemm/launches.h"

namespace worldgen::gpu {

int AdaLnTable::reserve(int size) {
  return std::exchange(stride_, stride_ + round_up(size, kPanelColumns));
}

int AdaLnTable::place(int offset, int size) {
  const auto known = std::ranges::find_if(
      vectors_, [&](const Vector& each) { return each.offset == offset && each.size == size; });
  if (known != vectors_.end()) return known->place;
  vectors_.push_back({offset, size, reserve(size)});
  return vectors_.back().place;
}

int AdaLnTable::place_product(const Weights& weights, int vector_place) {
  products_.push_back({weights, vector_place, reserve(weights.matrix.rows)});
  return products_.back().place;
}

DevicePass AdaLnTable::upload(const Pass& pass, int rows) {
  // The last tile of a GEMM may read past the end.
  std::vector<float> table(static_cast<size_t>(rows) * stride_ + kMaxTileWidth);
  const Rows<const float> from{pass.adaln.data(), network_.adaln_width};
  const Rows<float> to{table.data(), stride_};
  for (int action = 0; action < rows; ++action) {
    for (const auto& [offset, size, place] : vectors_) {
      std::copy_n(from.at(action, offset), size, to.at(action, place));
    }
  }
  float* device = constants_.upload(table);
  for (const auto& [weights, vector_place, place] : products_) {
    launch_project_vectors(
        stream_, {weights, {device + vector_place, stride_}, {device + place, stride_}, rows});
  }
  return {&network_.program(pass.program),
          device,
          pass.step_size,
          pass.sample_weight,
          pass.noise_weight,
          pass.noise_draw,
          rows};
}

}  // namespace worldgen::gpu
