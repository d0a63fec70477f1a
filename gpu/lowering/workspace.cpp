#include "gpu/lowering/workspace.h"

#include <fmt/format.h>

#include <stdexcept>

#include "core/base/overloaded.h"
#include "gpu/kernels/step/launches.h"
#include "gpu/runtime/arena.h"

namespace worldgen::gpu {

int Workspace::Buffer::stride() const {
  if (storage == Storage::kFloats) return shape.channels;
  const bool is_image = storage == Storage::kImage || storage == Storage::kVideo;
  return round_up(shape.channels, is_image ? kChannelPadding : kPanelColumns);
}

int Workspace::Buffer::rows(int sequences) const {
  return round_up(sequences * shape.rows(), storage == Storage::kPanels ? kMaxTileRows : 1);
}

Workspace::Workspace(const Network& network, const std::vector<KernelChoice>& choices) {
  const std::vector<Allocation> lifetimes = buffer_lifetimes(network);
  for (const BufferShape& shape : network.buffers) {
    add(shape, shape.full_precision ? Storage::kFloats : Storage::kPanels, 1,
        lifetimes[buffers_.size()]);
  }
  const auto prefer = [&](BufferId id, Storage storage) {
    Buffer& target = buffers_.at(id);
    if (holds_floats(storage) || !holds_floats(target.storage)) target.storage = storage;
  };
  for (const Operation& operation : network.operations) {
    if (input_norm(operation) != nullptr) prefer(input_buffer(operation), Storage::kFloatRows);
    std::visit(Overloaded{[&](const Convolution& op) { prefer(op.output, Storage::kImage); },
                          [&](const PatchEmbed& op) { prefer(op.output, Storage::kFloatRows); },
                          [&](const ResidualLinear& op) { prefer(op.output, Storage::kFloatRows); },
                          [&](const ProjectQkv& op) {
                            if (op.has_queries()) buffers_.at(op.output).unit = kLog2E;
                          },
                          [&](const Retain& op) { prefer(op.input, Storage::kFloatRows); },
                          [&](const GatedLinear& op) {
                            if (shape(op.output).full_precision)
                              prefer(op.output, Storage::kFloatRows);
                          },
                          [&](const VideoConvolution& op) {
                            prefer(op.input, Storage::kVideo);
                            prefer(op.output, Storage::kVideo);
                            if (storage(op.output) == Storage::kVideo)
                              buffers_.at(op.output).interleaved = op.frames_written;
                          },
                          [](const auto&) {}},
               operation);
  }
  for (BufferId id = 0; id < std::ssize(buffers_); ++id) {
    if (is_bf16_residual(network, choices, id)) buffers_[id].storage = Storage::kPanels;
  }
}

BufferId Workspace::add(const BufferShape& shape, Storage storage, int interleaved,
                        Allocation lifetime) {
  buffers_.push_back({shape, storage, interleaved, lifetime});
  return static_cast<BufferId>(buffers_.size()) - 1;
}

// The kernels that write video write its padding too, so it alone can share memory.
std::vector<size_t> Workspace::offsets_for(int sequences) const {
  std::vector<Allocation> parts;
  for (const Buffer& each : buffers_) {
    parts.push_back(each.storage == Storage::kVideo ? each.lifetime : Allocation{});
    parts.back().size = aligned_bytes(static_cast<size_t>(each.rows(sequences)) * each.stride() *
                                      (holds_floats(each.storage) ? sizeof(float) : sizeof(Bf16)));
  }
  return place_allocations(parts);
}

void Workspace::reserve(Stream& stream, int sequences) {
  Set& set = sets_.at(branch_);
  if (sequences <= set.sequences) return;
  // Kernels count rows in 32 bits, and sequences in one dimension of a grid.
  constexpr int kMaxSequences = 65535;
  constexpr int64_t kMaxRows = int64_t{1} << 27;
  for (const Buffer& each : buffers_) {
    if (sequences > kMaxSequences || int64_t{sequences} * each.shape.rows() > kMaxRows) {
      throw std::runtime_error(fmt::format("a batch of {} is too large for one step", sequences));
    }
  }
  set = {};
  std::vector<size_t> offsets = offsets_for(sequences);
  set = {allocate_device(offsets.back()), std::move(offsets), sequences};
  stream.clear(set.memory.get(), set.offsets.back());
}

size_t Workspace::bytes() const {
  size_t total = 0;
  for (const Set& set : sets_) total += set.offsets.back();
  return total;
}

View Workspace::view(BufferId id) const {
  const Buffer& source = buffer(id);
  return {address<void>(id),
          source.storage,
          source.storage == Storage::kPanels ? source.rows(sequences()) : source.stride(),
          source.shape.channels,
          source.shape.pixels(),
          source.interleaved};
}

std::vector<float> Workspace::read(Stream& stream, BufferId id, int sequences) const {
  const int channels = shape(id).channels;
  std::vector<float> values(sequences * shape(id).size());
  const DeviceMemory plain = allocate_device(values.size() * sizeof(float));
  launch_map_elements(stream, {view(id),
                               {plain.get(), Storage::kFloats, channels, channels},
                               sequences * shape(id).rows(),
                               Function::kCopy,
                               1});
  stream.copy(values.data(), plain.get(), values.size() * sizeof(float));
  for (float& value : values) value /= buffer(id).unit;
  return values;
}

}  // namespace worldgen::gpu
