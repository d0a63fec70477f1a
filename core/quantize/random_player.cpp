#include "core/quantize/random_player.h"

namespace worldgen::quantize {

Action RandomPlayer::next() {
  constexpr int kLongestHold = 12;
  if (steps_left_ == 0) {
    steps_left_ = 1 + below(model_.takes_controls() ? 2 : kLongestHold);  // a mouse never rests
    held_ = {below(model_.action_count()), random_controls()};
    if (const ActionRange* range = model_.action_range())
      held_.controls.raw = random_vector(*range);
  }
  --steps_left_;
  return held_;
}

RawReading RandomPlayer::random_vector(const ActionRange& range) {
  constexpr int kLevels = 1000;
  std::vector<float> numbers = range.low;
  for (int i = 0; i < range.size(); ++i) {
    numbers[i] += (range.high[i] - range.low[i]) * static_cast<float>(below(kLevels + 1)) / kLevels;
  }
  return RawReading(std::move(numbers));
}

// Mostly the keys that games use, and now and then any other.
Controls RandomPlayer::random_controls() {
  constexpr int kLeftButton = 1, kRightButton = 2, kShift = 16, kFastestMouse = 30;
  Controls controls;
  if (!model_.takes_controls() || below(8) == 0) return controls;
  const int buttons = model_.button_count();
  for (const int button : std::initializer_list<int>{'W', 'A', 'S', 'D', ' ', kShift, kLeftButton,
                                                     kRightButton, below(kMaxButtons)}) {
    if (below(4) == 0 && button < buttons) controls.press(button);
  }
  if (below(3) > 0) {
    controls.mouse_x = static_cast<float>(below(2 * kFastestMouse + 1) - kFastestMouse);
    controls.mouse_y = static_cast<float>(below(2 * kFastestMouse + 1) - kFastestMouse);
  }
  if (below(8) == 0) controls.scroll = static_cast<float>(2 * below(2) - 1);
  return controls;
}

}  // namespace worldgen::quantize
