#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/engine/engine.h"

namespace worldgen::apps {

// A vector for frames from the device. A GPU fills pinned memory several times faster, and has
// nothing else to do meanwhile.
class PinnedBytes {
 public:
  PinnedBytes() = default;
  explicit PinnedBytes(std::vector<uint8_t> bytes) : bytes_(std::move(bytes)) {}
  PinnedBytes(const PinnedBytes& other) : bytes_(other.bytes_) {}
  PinnedBytes(PinnedBytes&& other) noexcept { swap(other); }
  PinnedBytes& operator=(PinnedBytes other) noexcept {
    swap(other);
    return *this;
  }
  ~PinnedBytes() = default;

  const std::vector<uint8_t>& bytes() const { return bytes_; }
  void shorten(size_t size) { bytes_.resize(std::min(size, bytes_.size())); }

  // Makes room for the engine's next outputs.
  std::span<uint8_t> prepare(size_t size, Engine& engine) {
    if (size > pinned_size_) pin_ = nullptr;
    bytes_.resize(size);
    if (size > pinned_size_) pin_ = engine.pin(bytes_);
    pinned_size_ = std::max(pinned_size_, size);
    return bytes_;
  }

 private:
  void swap(PinnedBytes& other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(pin_, other.pin_);
    std::swap(pinned_size_, other.pinned_size_);
  }

  std::vector<uint8_t> bytes_;
  std::shared_ptr<void> pin_;  // after the bytes, so that it ends before them
  size_t pinned_size_ = 0;
};

}  // namespace worldgen::apps
