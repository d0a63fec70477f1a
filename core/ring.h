#pragma once

#include <cstdint>

namespace worldgen {

// Frame f sees itself and every earlier frame g with g % stride == 0 and f - g < window.
struct RingShape {
  int window = 1;  // a multiple of the stride
  int stride = 1;

  // A strided ring has one more slot, for frames that are not kept.
  int slots() const { return window / stride + (stride > 1 ? 1 : 0); }
};

// Where one frame writes and what it reads. The visible slots are always a prefix of the ring, so
// attention reads them in place, in slot order.
struct RingView {
  int32_t write_slot = 0;     // holds no visible past frame, so any pass may overwrite it
  int32_t visible_slots = 1;  // slots [0, visible_slots), which include write_slot
  int32_t oldest_slot = 0;  // with stride 1, slot s is at place (s - oldest_slot) mod visible_slots
};

RingView ring_view(RingShape shape, int64_t frame);
int held_frames(RingShape shape, int64_t frame);           // how many past frames `frame` sees
int held_slot(RingShape shape, int64_t frame, int place);  // place 0 is the oldest of those

}  // namespace worldgen
