#include "gpu/workspace.h"

#include <fmt/format.h>

#include <stdexcept>

#include "gpu/constants.h"

namespace worldgen::gpu {

int Workspace::Buffer::stride() const {
  if (storage == Storage::kSample) return shape.channels;
  return round_up(shape.channels, storage == Storage::kImage ? kChannelPadding : kPanelColumns);
}

int Workspace::Buffer::rows(int lanes) const {
  return round_up(lanes * shape.rows(), storage == Storage::kPanels ? kMaxTileRows : 1);
}

size_t Workspace::Buffer::bytes(int lanes) const {
  constexpr size_t kAlignment = 256;
  const size_t size = static_cast<size_t>(rows(lanes)) * static_cast<size_t>(stride()) *
                      (is_float() ? sizeof(float) : sizeof(Bf16));
  return (size + kAlignment - 1) / kAlignment * kAlignment;
}

Workspace::Workspace(const Program& program) {
  for (const BufferShape& shape : program.buffers) {
    add(shape, shape.full_precision ? Storage::kFloatRows : Storage::kPanels);
  }
  const auto set_storage = [&](BufferId id, Storage storage) {
    buffers_.at(static_cast<size_t>(id)).storage = storage;
  };
  set_storage(program.sample, Storage::kSample);
  set_storage(program.velocity, Storage::kSample);
  for (const Operation& operation : program.operations) {
    if (const auto* convolution = std::get_if<Convolution>(&operation)) {
      set_storage(convolution->output, Storage::kImage);
    } else if (const auto* project = std::get_if<ProjectQkv>(&operation)) {
      buffers_.at(static_cast<size_t>(project->queries)).unit = kLog2E;
    } else if (const auto* linear = std::get_if<GatedLinear>(&operation)) {
      set_storage(linear->input, Storage::kFloatRows);  // norms read fp32
    } else if (const auto* retain = std::get_if<Retain>(&operation)) {
      set_storage(retain->input, Storage::kFloatRows);
    }
  }
}

BufferId Workspace::add(BufferShape shape, Storage storage) {
  buffers_.push_back({shape, storage});
  return static_cast<BufferId>(buffers_.size()) - 1;
}

size_t Workspace::bytes_for(int lanes) const {
  size_t total = 0;
  for (const Buffer& each : buffers_) total += each.bytes(lanes);
  return total;
}

void Workspace::reserve(Stream& stream, int lanes) {
  Set& set = sets_.at(branch_);
  if (lanes <= set.lanes) return;
  // Kernels count rows in 32 bits, and lanes in one dimension of a grid.
  constexpr int kMaxLanes = 65535;
  constexpr int64_t kMaxRows = int64_t{1} << 27;
  for (const Buffer& each : buffers_) {
    if (lanes > kMaxLanes || int64_t{lanes} * each.shape.rows() > kMaxRows) {
      throw std::runtime_error(fmt::format("a batch of {} is too large for one step", lanes));
    }
  }
  set = {};
  size_t offset = 0;
  for (const Buffer& each : buffers_) {
    set.offsets.push_back(offset);
    offset += each.bytes(lanes);
  }
  set.memory = allocate_device(offset);
  stream.clear(set.memory.get(), offset);
  set.lanes = lanes;
}

size_t Workspace::bytes() const {
  size_t total = 0;
  for (const Set& set : sets_) total += bytes_for(set.lanes);
  return total;
}

std::vector<float> Workspace::read(Stream& stream, BufferId id, int lanes) const {
  const Buffer& source = buffer(id);
  const int rows = lanes * source.shape.rows();
  const auto channels = static_cast<size_t>(source.shape.channels);
  std::vector<float> values(static_cast<size_t>(rows) * channels);
  if (source.is_float()) {
    stream.copy_rows(values.data(), channels * sizeof(float), address<float>(id),
                     static_cast<size_t>(source.stride()) * sizeof(float), channels * sizeof(float),
                     static_cast<size_t>(rows));
    return values;
  }
  const bool paneled = source.storage == Storage::kPanels;
  std::vector<Bf16> stored(source.bytes(paneled ? this->lanes() : lanes) / sizeof(Bf16));
  stream.copy(stored.data(), address<Bf16>(id), stored.size() * sizeof(Bf16));
  const Panels as_panels{stored.data(), source.rows(this->lanes())};
  const Rows<Bf16> as_rows{stored.data(), source.stride()};
  float* next = values.data();
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < source.shape.channels; ++column) {
      *next++ =
          widen(paneled ? *as_panels.at(row, column) : *as_rows.at(row, column)) / source.unit;
    }
  }
  return values;
}

}  // namespace worldgen::gpu
