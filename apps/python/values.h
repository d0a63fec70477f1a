#pragma once

// Python's values as the engine's, and back. All of it needs the GIL, and throws InputError.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string>
#include <string_view>
#include <vector>

#include "apps/api/api_world.h"

namespace worldgen::python {

namespace nb = nanobind;

nb::str text_of(std::string_view bytes);           // a file's name in it need not be UTF-8
void warn_of(std::vector<std::string>& warnings);  // which it empties

apps::NamedOptions read_options(const nb::dict& options);  // str to bytes

// None asks for the world's pilot.
apps::Move read_move(nb::handle value, const io::ActionSpace& space);
std::vector<apps::Move> read_moves(nb::handle values, const io::ActionSpace& space);

// Bytes or float32, as the package's Python half has made them.
using HostArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
// The array must outlive the result, which needs no GIL.
io::FrameArray frame_array(const HostArray& array);

// Frames for Python to own. Nothing writes to them once they are handed over.
class NewFrames {
 public:
  NewFrames(std::vector<size_t> counts, FrameShape shape, bool floats);

  size_t bytes() const { return size_ * (floats_ ? sizeof(float) : 1); }
  // These three need no GIL.
  void allocate_on_host();
  void allocate_on(apps::Runtime& runtime);
  FrameBuffers buffers() const;

  // A NumPy array or, from a device, an object with __dlpack__. `release` gets the memory back.
  nb::object hand_over(std::function<void(std::shared_ptr<void>)> release = {}) &&;

 private:
  std::vector<size_t> shape_;
  size_t size_;
  bool floats_;
  std::shared_ptr<void> memory_;
  std::optional<std::string> device_;
};

void define_engine(nb::module_& module);
void define_media(nb::module_& module);

}  // namespace worldgen::python
