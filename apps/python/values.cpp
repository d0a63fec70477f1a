#include "apps/python/values.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "core/base/error.h"
#include "core/cpu/runtime/host.h"
#include "io/actions/action_vectors.h"
#include "io/base/text.h"

namespace worldgen::python {
namespace {

[[noreturn]] void expected(std::string_view what, nb::handle found) {
  throw InputError(fmt::format("expected {}, found {}", what, io::quote(nb::repr(found).c_str())));
}

bool is_list(nb::handle value) { return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()); }

// NumPy's and PyTorch's arrays and scalars become lists and numbers, from any device.
nb::object plain(nb::handle value) {
  if (PyLong_CheckExact(value.ptr()) || PyFloat_CheckExact(value.ptr()) || is_list(value))
    return nb::borrow(value);
  if (PyRange_Check(value.ptr())) return nb::list(value);
  return nb::hasattr(value, "tolist") ? value.attr("tolist")() : nb::borrow(value);
}

std::optional<double> number_in(nb::handle value) {
  double number = 0;
  const bool is_number = PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr());
  if (!is_number || PyBool_Check(value.ptr()) || !nb::try_cast(value, number)) return std::nullopt;
  return number;
}

std::string utf8(nb::handle text) {
  const nb::bytes encoded(text.attr("encode")());
  return {encoded.c_str(), encoded.size()};
}

// It has the keys of an entry in a JSON file of actions.
Action read_dict(nb::handle value, const io::ActionSpace& space) {
  const nb::object as_list = nb::cpp_function([](nb::handle item) {
    if (!nb::hasattr(item, "tolist")) expected("numbers, names or lists of them", item);
    return plain(item);
  });
  const nb::object text = nb::module_::import_("json").attr("dumps")(
      nb::make_tuple(value), nb::arg("default") = as_list, nb::arg("skipkeys") = true);
  const io::ActionSequence actions = io::parse_actions(utf8(text), space, "action");
  if (actions.size() != 1) expected("one action", value);
  return actions.at(0);
}

Action read_vector(nb::handle value, const ActionRange& range) {
  std::vector<double> numbers;
  for (const nb::handle item : is_list(value) ? nb::tuple(value) : nb::make_tuple(value)) {
    const std::optional<double> number = number_in(plain(item));
    if (!number) expected(fmt::format("an action of {} numbers", range.size()), value);
    numbers.push_back(*number);
  }
  return {0, io::checked_vector(numbers, range)};
}

Action read_action(nb::handle value, const io::ActionSpace& space) {
  if (PyUnicode_Check(value.ptr())) return io::parse_action(utf8(value), space, "action");
  if (PyDict_Check(value.ptr())) return read_dict(value, space);
  if (!space.range.empty()) return read_vector(value, space.range);
  const std::optional<double> id = number_in(value);
  if (id >= 0 && id < space.count && *id == std::floor(*id)) return {static_cast<int32_t>(*id)};
  expected(space.buttons > 0
               ? R"(keys and mouse such as "W+A" or {"buttons": ["W"], "mouse": [12, 0]})"
               : fmt::format("an action's name, or its id from 0 to {}", space.count - 1),
           value);
}

}  // namespace

nb::str text_of(std::string_view bytes) {
  const nb::bytes raw(bytes.data(), bytes.size());
  return nb::steal<nb::str>(PyUnicode_FromEncodedObject(raw.ptr(), "utf-8", "backslashreplace"));
}

void warn_of(std::vector<std::string>& warnings) {
  constexpr int kCallerOfPackage = 2;
  for (const std::string& line : std::exchange(warnings, {})) {
    if (PyErr_WarnEx(PyExc_UserWarning, text_of(line).c_str(), kCallerOfPackage) != 0)
      throw nb::python_error();
  }
}

apps::NamedOptions read_options(const nb::dict& options) {
  apps::NamedOptions read;
  for (const auto& [name, value] : options) {
    const auto bytes = nb::cast<nb::bytes>(value);
    read[utf8(name)] = {bytes.c_str(), bytes.size()};
  }
  return read;
}

apps::Move read_move(nb::handle value, const io::ActionSpace& space) {
  if (value.is_none()) return {.piloted = true};
  const nb::object given = plain(value);
  if (!space.key_map || !is_list(given) || nb::len(given) == 0) return {read_action(given, space)};
  apps::Move move;
  for (const nb::handle item : nb::tuple(given))
    move.frame_actions.push_back(read_action(plain(item), space));
  return move;
}

std::vector<apps::Move> read_moves(nb::handle values, const io::ActionSpace& space) {
  const nb::object given = plain(values);
  if (!is_list(given)) expected("a list or an array of actions", values);
  std::vector<apps::Move> moves;
  moves.reserve(nb::len(given));
  for (const nb::handle item : nb::tuple(given)) moves.push_back(read_move(item, space));
  return moves;
}

io::FrameArray frame_array(const HostArray& array) {
  const bool is_floating = array.dtype() == nb::dtype<float>();
  if (!is_floating && array.dtype() != nb::dtype<uint8_t>())
    throw InputError("an array of frames must hold uint8 or floats");
  const auto read = [is_floating, data = array.data()](size_t first, std::span<float> out) {
    if (is_floating) {
      std::copy_n(static_cast<const float*>(data) + first, out.size(), out.begin());
    } else {
      std::copy_n(static_cast<const uint8_t*>(data) + first, out.size(), out.begin());
    }
  };
  return {"the array", {array.shape_ptr(), array.shape_ptr() + array.ndim()}, is_floating, read};
}

NewFrames::NewFrames(std::vector<size_t> counts, FrameShape shape, bool floats)
    : shape_(std::move(counts)), size_(shape.size()), floats_(floats) {
  for (const size_t count : shape_) size_ *= count;
  for (const int extent : {shape.height, shape.width, shape.channels}) shape_.push_back(extent);
}

// The system would grant more than it has, and kill the process when that is written to.
void NewFrames::allocate_on_host() {
  constexpr size_t kAlwaysThere = size_t{256} << 20;
  if (bytes() > kAlwaysThere && bytes() > cpu::available_memory()) {
    throw InputError(fmt::format("the frames would take {} MiB, but {} MiB of memory are free",
                                 bytes() >> 20, cpu::available_memory() >> 20));
  }
  memory_ = {std::malloc(std::max<size_t>(bytes(), 1)), std::free};
  if (!memory_) throw std::bad_alloc();
}

void NewFrames::allocate_on(apps::Runtime& runtime) {
  device_ = runtime.device().id;
  if (runtime.is_cpu()) return allocate_on_host();
  memory_ = runtime.allocate(std::max<size_t>(bytes(), 1));
}

FrameBuffers NewFrames::buffers() const {
  return {{static_cast<uint8_t*>(memory_.get()), floats_ ? 0 : size_},
          {static_cast<float*>(memory_.get()), floats_ ? size_ : 0},
          device_ ? Memory::kDevice : Memory::kHost};
}

// A step has waited for its frames, so a consumer may read them on any stream. They are never
// reused, and cudaFree() waits for kernels that still read them.
nb::object NewFrames::hand_over(std::function<void(std::shared_ptr<void>)> release) && {
  struct Owned {
    std::shared_ptr<void> memory;
    std::function<void(std::shared_ptr<void>)> release;
  };
  void* data = memory_.get();
  const nb::capsule owner(new Owned{std::move(memory_), std::move(release)},
                          [](void* pointer) noexcept {
                            const std::unique_ptr<Owned> owned(static_cast<Owned*>(pointer));
                            if (owned->release) owned->release(std::move(owned->memory));
                          });
  const nb::dlpack::dtype type = floats_ ? nb::dtype<float>() : nb::dtype<uint8_t>();
  if (!device_) {
    return nb::cast(nb::ndarray<nb::numpy>(data, shape_.size(), shape_.data(), owner, nullptr, type,
                                           nb::device::cpu::value));
  }
  const size_t colon = device_->find(':');
  const bool is_cuda = colon != std::string::npos;
  return nb::cast(
      nb::ndarray<nb::array_api>(data, shape_.size(), shape_.data(), owner, nullptr, type,
                                 is_cuda ? nb::device::cuda::value : nb::device::cpu::value,
                                 is_cuda ? std::stoi(device_->substr(colon + 1)) : 0));
}

}  // namespace worldgen::python
