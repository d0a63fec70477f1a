#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace worldgen {

constexpr int kMaxButtons = 256;
constexpr int kControlAxes = 3;

// A model's own numbers for its controls. A script has millions of actions, so it is one pointer.
class RawReading {
 public:
  RawReading() = default;
  explicit RawReading(std::vector<float> numbers)
      : numbers_(std::make_unique<const std::vector<float>>(std::move(numbers))) {}
  RawReading(const RawReading& other)
      : RawReading(other.numbers_ ? RawReading(*other.numbers_) : RawReading()) {}
  RawReading(RawReading&&) noexcept = default;
  RawReading& operator=(RawReading other) noexcept {
    numbers_ = std::move(other.numbers_);
    return *this;
  }
  ~RawReading() = default;

  const std::vector<float>* numbers() const { return numbers_.get(); }  // null if it is empty
  bool operator==(const RawReading& other) const {
    return numbers_ && other.numbers_ ? *numbers_ == *other.numbers_ : numbers_ == other.numbers_;
  }

 private:
  std::unique_ptr<const std::vector<float>> numbers_;
};

// One reading of a keyboard and mouse. All zeros is idle.
struct Controls {
  uint32_t buttons[kMaxButtons / 32] = {};  // a bit for each Windows virtual-key code
  float mouse_x = 0, mouse_y = 0, scroll = 0;
  RawReading raw = {};  // in place of all the above, for a model with a KeyMap or an ActionRange

  void press(int button) { buttons[button / 32] |= 1U << button % 32; }
  bool held(int button) const { return (buttons[button / 32] >> button % 32 & 1U) != 0; }
  // [mouse_x, mouse_y, the first `count` buttons, scroll]
  std::vector<float> values(int count) const {
    std::vector<float> row = {mouse_x, mouse_y};
    for (int button = 0; button < count; ++button) row.push_back(held(button) ? 1 : 0);
    row.push_back(scroll);
    return row;
  }
  bool operator==(const Controls&) const = default;
};

}  // namespace worldgen
