#include "gpu/lowering/constants.h"

#include <algorithm>
#include <utility>

#include "gpu/kernels/gemm/launches.h"
#include "gpu/kernels/step/launches.h"

namespace worldgen::gpu {

void* Constants::upload_bytes(std::span<const std::byte> bytes) {
  void* target = memory_.allocate(bytes.size());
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

const float* Constants::upload_bias(const std::vector<const Dense*>& layers, int rows) {
  const int count = static_cast<int>(layers.size());
  // The last tile of a GEMM may read the bias past the end.
  std::vector<float> bias(static_cast<size_t>(rows) + kMaxTileWidth);
  for (int layer = 0; layer < count; ++layer) {
    for (int output = 0; output < layers[layer]->outputs(); ++output) {
      bias[interleaved_feature(output, layer, count)] = layers[layer]->bias[output];
    }
  }
  return upload(bias);
}

Weights Constants::pack(const std::vector<const Dense*>& layers, int channels) {
  constexpr size_t kMostOnHost = 1 << 20;  // weights; fewer are not worth a kernel's launch
  const Dense& first = *layers.front();
  if (channels == 0) channels = first.inputs();
  const int count = static_cast<int>(layers.size());
  const int columns = first.inputs() / channels * round_up(channels, kChannelPadding);
  Weights weights{.matrix = {nullptr, count * round_up(first.outputs(), kFeatureGroup)},
                  .panels = divide_up(columns, kPanelColumns)};
  weights.bias = upload_bias(layers, weights.matrix.rows);
  if (first.int4) return pack_int4(layers, weights);
  if (channels == first.inputs() && first.weight_count() > kMostOnHost) {
    allocate_matrix(weights);
    for (int layer = 0; layer < count; ++layer) {
      launch_pack_rows(stream_, {stage(*layers[layer]), first.outputs(), layer, count, weights});
    }
    return weights;
  }

  std::vector<Bf16> matrix(weights.bytes() / sizeof(Bf16));
  for (int layer = 0; layer < count; ++layer) {
    const Dense& dense = *layers[static_cast<size_t>(layer)];
    for (int output = 0; output < dense.outputs(); ++output) {
      const int feature = interleaved_feature(output, layer, count);
      const std::vector<Bf16> row = padded_row(dense, output, channels);
      for (int column = 0; column < columns; column += 8) {
        std::copy_n(row.begin() + column, 8,
                    &matrix[weights.matrix.index(packed_row(feature), column)]);
      }
    }
  }
  weights.matrix.data = upload(matrix);
  return weights;
}

std::byte* Constants::staging(size_t bytes) {
  if (!staged_ || staged_bytes_ < bytes) {
    staged_.reset();
    staged_ = allocate_device(staged_bytes_ = bytes);
  }
  return static_cast<std::byte*>(staged_.get());
}

void Constants::allocate_matrix(Weights& weights) {
  weights.matrix.data = static_cast<Bf16*>(memory_.allocate(weights.bytes()));
  stream_.clear(weights.matrix.data, weights.bytes());
}

Weights Constants::pack_int4(const std::vector<const Dense*>& layers, Weights weights) {
  std::vector<Bf16> factors(static_cast<size_t>(weights.panels) * kPanelColumns);
  std::ranges::transform(layers.front()->int4.value().input_scales.floats(), factors.begin(),
                         [](float scale) { return narrow(1 / scale); });
  weights.input_factors = upload(factors);
  allocate_matrix(weights);
  const int count = static_cast<int>(layers.size());
  for (int layer = 0; layer < count; ++layer) {
    const Dense& dense = *layers[layer];
    const Int4Matrix& stored = dense.int4.value();
    std::byte* next = staging(dense.stored_bytes());
    const auto stage_part = [&]<typename Element>(const Tensor& part, Element /*type*/) {
      stream_.copy(next, part.bytes().data(), part.bytes().size());
      return Rows<const Element>{
          reinterpret_cast<const Element*>(std::exchange(next, next + part.bytes().size())),
          static_cast<int>(part.shape()[1])};
    };
    launch_pack_codes(
        stream_, {stage_part(stored.codes, uint32_t{}), stage_part(stored.zeros, uint32_t{}),
                  stage_part(stored.scales, Fp16{}), dense.inputs(), dense.outputs(), stored.group,
                  layer, count, weights});
  }
  return weights;
}

Rows<const Bf16> Constants::stage(const Dense& dense) {
  const int stride = round_up(dense.inputs(), kChannelPadding);
  const size_t bytes = static_cast<size_t>(dense.outputs()) * stride * sizeof(Bf16);
  std::byte* memory = staging(3 * bytes);  // and then room for the same in fp32
  const Rows<Bf16> rows{reinterpret_cast<Bf16*>(memory), stride};
  std::vector<Tensor> parts = dense.more_rows;
  parts.insert(parts.begin(), dense.weight);
  int first = 0;
  for (const Tensor& part : parts) {
    const auto count = static_cast<int>(part.shape()[0]);
    if (part.dtype() == DType::kBF16 && stride == dense.inputs()) {
      stream_.copy(rows.at(first, 0), part.bytes().data(), part.bytes().size());
    } else if (part.dtype() == DType::kF32 && stride == dense.inputs()) {
      stream_.copy(memory + bytes, part.bytes().data(), part.bytes().size());
      launch_map_elements(stream_, {{memory + bytes, Storage::kFloats, stride, stride},
                                    {rows.at(first, 0), Storage::kImage, stride, stride},
                                    count,
                                    Function::kCopy,
                                    1});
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

Weights Constants::pack_wide(const std::vector<const Dense*>& layers, bool fp8) {
  const Dense& first = *layers.front();
  const int count = static_cast<int>(layers.size());
  Weights weights{.matrix = {nullptr, count * round_up(first.outputs(), kFeatureGroup)},
                  .panels = divide_up(first.inputs(), kPanelColumns * (fp8 ? 2 : 1)),
                  .passing = true};
  if (count > 1 || std::ranges::count(first.bias, 0.0F) < first.outputs())
    weights.bias = upload_bias(layers, weights.matrix.rows);
  if (first.int4) return pack_int4(layers, weights);
  Rows<const Bf16> source = stage(first);
  if (fp8) {
    float* longest = upload(std::vector<float>{1e-20F});  // zero would mean bf16
    for (int layer = 0; layer < count; ++layer) {
      if (layer > 0) source = stage(*layers[layer]);
      launch_measure_rows(stream_, {source, first.outputs(), longest});
    }
    stream_.copy(&weights.longest_row, longest, sizeof(float));
  }
  allocate_matrix(weights);
  for (int layer = 0; layer < count; ++layer) {
    if (count > 1) source = stage(*layers[layer]);
    launch_pack_rows(stream_, {source, first.outputs(), layer, count, weights});
  }
  return weights;
}

}  // namespace worldgen::gpu
