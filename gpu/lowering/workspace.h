#pragma once

#include <array>
#include <vector>

#include "core/program/network.h"
#include "gpu/lowering/kernel_choice.h"
#include "gpu/runtime/layouts.h"
#include "gpu/runtime/stream.h"

namespace worldgen::gpu {

// The activations of a batch: the network's buffers, and any that kernels need between them.
// Padding is zero from the start and stays so. Each branch of a run has a set of its own.
class Workspace {
 public:
  // Each buffer gets the storage that its operations' fast kernels take.
  Workspace(const Network& network, const std::vector<KernelChoice>& choices);

  // Only video can have a shorter lifetime than the whole network's.
  BufferId add(const BufferShape& shape, Storage storage, int interleaved = 1,
               Allocation lifetime = {});
  void select(int branch) { branch_ = branch; }
  int sequences() const { return sets_.at(branch_).sequences; }
  // Makes room for this many sequences in the selected set, which may move its buffers.
  void reserve(Stream& stream, int sequences);

  const BufferShape& shape(BufferId id) const { return buffer(id).shape; }
  ImageShape image_shape(BufferId id) const {
    return {shape(id).height, shape(id).width, shape(id).channels};
  }
  Storage storage(BufferId id) const { return buffer(id).storage; }
  int interleaved(BufferId id) const { return buffer(id).interleaved; }
  Rows<float> floats(BufferId id) const { return {address<float>(id), buffer(id).stride()}; }
  Rows<Bf16> image(BufferId id) const { return {address<Bf16>(id), buffer(id).stride()}; }
  Panels panels(BufferId id) const { return {address<Bf16>(id), buffer(id).rows(sequences())}; }
  View view(BufferId id) const;
  std::vector<float> read(Stream& stream, BufferId id, int sequences) const;

  size_t bytes() const;
  size_t bytes_for(int sequences) const { return offsets_for(sequences).back(); }

 private:
  struct Buffer {
    BufferShape shape;
    Storage storage = Storage::kPanels;
    int interleaved = 1;  // see View
    Allocation lifetime = {};
    float unit = 1;  // what a value of 1 is stored as

    int stride() const;
    int rows(int sequences) const;
  };

  struct Set {
    DeviceMemory memory;
    std::vector<size_t> offsets = {0};  // and then the size
    int sequences = 0;
  };

  const Buffer& buffer(BufferId id) const { return buffers_.at(static_cast<size_t>(id)); }
  std::vector<size_t> offsets_for(int sequences) const;
  template <typename Element>
  Element* address(BufferId id) const {
    const Set& set = sets_.at(branch_);
    return reinterpret_cast<Element*>(static_cast<std::byte*>(set.memory.get()) +
                                      set.offsets.at(id));
  }

  std::vector<Buffer> buffers_;
  std::array<Set, kMaxBranches> sets_;
  int branch_ = 0;
};

}  // namespace worldgen::gpu
