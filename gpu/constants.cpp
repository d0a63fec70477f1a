#include "gpu/constants.h"

#include <algorithm>

namespace worldgen::gpu {

void* Constants::upload_bytes(std::span<const std::byte> bytes) {
  constexpr size_t kAlignment = 256;
  constexpr size_t kPage = size_t{2} << 20;
  const size_t size = (bytes.size() + kAlignment - 1) / kAlignment * kAlignment;
  auto block = std::ranges::find_if(
      blocks_, [&](const Block& candidate) { return candidate.size - candidate.used >= size; });
  if (block == blocks_.end()) {
    const size_t capacity = std::max(2 * kPage, (size + kPage - 1) / kPage * kPage);
    block = blocks_.insert(block, {allocate_device(capacity), 0, capacity});
    allocated_ += capacity;
  }
  void* target = static_cast<std::byte*>(block->memory.get()) + block->used;
  block->used += size;
  stream_.copy(target, bytes.data(), bytes.size());
  return target;
}

const float* Constants::upload_padded(std::vector<float> values, int size) {
  values.resize(static_cast<size_t>(size));
  return upload(values);
}

std::vector<Bf16> padded_row(const Dense& dense, int output, int channels) {
  const auto inputs = static_cast<size_t>(dense.inputs());
  std::vector<float> weights(inputs);
  dense.weight.read_floats(static_cast<size_t>(output) * inputs, weights);
  const auto run = static_cast<size_t>(channels);
  const auto padded_run = static_cast<size_t>(round_up(channels, kChannelPadding));
  std::vector<Bf16> row(inputs / run * padded_run);
  for (size_t i = 0; i < inputs / run; ++i) {
    std::ranges::transform(std::span(weights).subspan(i * run, run), &row[i * padded_run],
                           [](float value) { return narrow(value); });
  }
  return row;
}

Weights Constants::pack(const std::vector<const Dense*>& layers, int channels) {
  const Dense& first = *layers.front();
  if (channels == 0) channels = first.inputs();
  const int count = static_cast<int>(layers.size());
  const int columns = first.inputs() / channels * round_up(channels, kChannelPadding);
  Weights weights{.matrix = {nullptr, count * round_up(first.outputs(), kFeatureGroup)},
                  .panels = divide_up(columns, kPanelColumns)};
  std::vector<Bf16> matrix(static_cast<size_t>(weights.matrix.rows) *
                           static_cast<size_t>(weights.panels) * kPanelColumns);
  // The last tile of a product may read the bias past the end.
  constexpr size_t kWidestTile = 256;
  std::vector<float> bias(static_cast<size_t>(weights.matrix.rows) + kWidestTile);

  for (int layer = 0; layer < count; ++layer) {
    const Dense& dense = *layers[static_cast<size_t>(layer)];
    for (int output = 0; output < dense.outputs(); ++output) {
      const int feature =
          (output / kFeatureGroup * count + layer) * kFeatureGroup + output % kFeatureGroup;
      bias[static_cast<size_t>(feature)] = dense.bias[static_cast<size_t>(output)];
      const std::vector<Bf16> row = padded_row(dense, output, channels);
      for (int column = 0; column < columns; column += 8) {
        std::copy_n(row.begin() + column, 8,
                    &matrix[weights.matrix.index(packed_row(feature), column)]);
      }
    }
  }
  weights.matrix.data = upload(matrix);
  weights.bias = upload(bias);
  return weights;
}

}  // namespace worldgen::gpu
