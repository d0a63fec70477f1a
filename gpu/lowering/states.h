#pragma once

#include <span>
#include <vector>

#include "core/program/backend.h"
#include "gpu/kernels/step/launches.h"
#include "gpu/lowering/constants.h"
#include "gpu/lowering/fp8_slot.h"
#include "gpu/lowering/kernel_choice.h"

namespace worldgen::gpu {

// The sequences' states on the device. Each is one allocation: the KV caches, and then the tensors.
// A tensor without full precision is in fp16, with its last dimension padded as a pixel is.
class States {
 public:
  States(const Network& network, Precision precision, Stream& stream, Constants& constants);

  KeyForm key_form() const {
    return network_.can_rotate_keys_once() ? KeyForm::kRotated : KeyForm::kUnpositioned;
  }
  const LayerView& layer(int index) const { return layers_.at(static_cast<size_t>(index)); }
  // Where keys are rotated once: what fills a sequence's RoPE tables, and how many floats they are.
  const std::vector<RopeAngles>& ropes() const { return ropes_; }
  int rope_floats() const { return rope_floats_; }
  Bf16* address(StateId state) const { return static_cast<Bf16*>(memory_.at(state).get()); }
  size_t tensor_offset(int tensor) const { return tensor_offsets_.at(tensor); }

  StateId create();
  // Freeing would stall the device, so the memory waits for the next state.
  void destroy(StateId state) { unused_.push_back(state); }
  void read_kv(StateId state, int index, int slot, CacheSlot out);
  void write_kv(StateId state, int index, int slot, std::span<const float> keys,
                std::span<const float> values);
  void clear_tensors(StateId state);
  std::vector<float> read_tensor(StateId state, int index, int copy);
  void write_tensor(StateId state, int index, int copy, std::span<const float> values);

  size_t bytes_each() const { return elements_ * sizeof(Bf16); }
  size_t bytes_in_use() const { return (memory_.size() - unused_.size()) * bytes_each(); }
  size_t bytes_unused() const { return unused_.size() * bytes_each(); }

 private:
  using Part = Fp8Slot::Part;

  size_t reserve(size_t elements);
  void add_rope(int index, LayerView& view, Constants& constants);
  // A slot is [token][head] for the engine and [head][token] in a ring.
  void read_ring(Bf16* ring, const LayerView& layer, Part part, int slot, std::span<float> out);
  void write_ring(Bf16* ring, const LayerView& layer, Part part, int slot,
                  std::span<const float> values);

  const Network& network_;
  Stream& stream_;
  std::vector<LayerView> layers_;
  std::vector<RopeAngles> ropes_;
  int rope_floats_ = 0;
  std::vector<size_t> tensor_offsets_;
  size_t elements_ = 0;
  std::vector<DeviceMemory> memory_;
  std::vector<StateId> unused_;
  std::vector<Bf16> staged_;  // one slot
};

}  // namespace worldgen::gpu
