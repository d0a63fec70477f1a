#include "gpu/constants.h"

#include <algorithm>

#include "gpu/kernels/launches.h"

namespace worldgen::gpu {

void* Constants::allocate(size_t bytes) {
  constexpr size_t kAlignment = 256;
  constexpr size_t kPage = size_t{2} << 20;
  const size_t size = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  auto block = std::ranges::find_if(
      blocks_, [&](const Block& candidate) { return candidate.size - candidate.used >= size; });
  if (block == blocks_.end()) {
    const size_t capacity = std::max(2 * kPage, (size + kPage - 1) / kPage * kPage);
    block = blocks_.insert(block, {allocate_device(capacity), 0, capacity});
    allocated_ += capacity;
  }
  void* target = static_cast<std::byte*>(block->memory.get()) + block->used;
  block->used += size;
  return target;
}

void* Constants::upload_bytes(std::span<const std::byte> bytes) {
  void* target = allocate(bytes.size());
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
  dense.read_row(static_cast<size_t>(output), 0, weights);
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
  std::vector<float> bias(static_cast<size_t>(weights.matrix.rows) + kMaxTileWidth);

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

Rows<const Bf16> Constants::stage(const Dense& dense) {
  const int stride = round_up(dense.inputs(), kChannelPadding);
  const size_t bytes = static_cast<size_t>(dense.outputs()) * stride * sizeof(Bf16);
  if (!staged_ || staged_bytes_ < bytes) {
    staged_.reset();
    staged_ = allocate_device(staged_bytes_ = bytes);
  }
  const Rows<Bf16> rows{static_cast<Bf16*>(staged_.get()), stride};
  std::vector<Tensor> parts = dense.more_rows;
  parts.insert(parts.begin(), dense.weight);
  int first = 0;
  for (const Tensor& part : parts) {
    const auto count = static_cast<int>(part.shape()[0]);
    if (part.dtype() == DType::kBF16 && stride == dense.inputs()) {
      stream_.copy(rows.at(first, 0), part.bytes().data(), part.bytes().size());
    } else {
      std::vector<Bf16> converted;
      for (int output = first; output < first + count; ++output) {
        const std::vector<Bf16> row = padded_row(dense, output, dense.inputs());
        converted.insert(converted.end(), row.begin(), row.end());
      }
      stream_.copy(rows.at(first, 0), converted.data(), converted.size() * sizeof(Bf16));
    }
    first += count;
  }
  return {rows.data, stride};
}

Weights Constants::pack_wide(const Dense& dense, bool fp8) {
  const Rows<const Bf16> source = stage(dense);
  Weights weights{.matrix = {nullptr, round_up(dense.outputs(), kFeatureGroup)},
                  .panels = divide_up(dense.inputs(), kPanelColumns * (fp8 ? 2 : 1))};
  if (fp8) {
    float* longest = upload(std::vector<float>{1e-20F});  // zero would mean bf16
    launch_measure_rows(stream_, {source, dense.outputs(), longest});
    stream_.copy(&weights.longest_row, longest, sizeof(float));
  }
  const size_t bytes = static_cast<size_t>(weights.matrix.rows) * weights.panels * kPanelRowBytes;
  weights.matrix.data = static_cast<Bf16*>(allocate(bytes));
  stream_.clear(weights.matrix.data, bytes);
  launch_pack_rows(stream_, {source, dense.outputs(), weights});
  return weights;
}

}  // namespace worldgen::gpu
