// The native half of worldgen/media.py: the program's readers and writers, without a model.

#include <fmt/format.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "apps/python/gil.h"
#include "apps/python/values.h"
#include "apps/runtime/option_table.h"
#include "core/base/error.h"
#include "core/base/pixels.h"
#include "io/base/limits.h"
#include "io/base/text.h"
#include "io/media/footage.h"
#include "io/output/output.h"

namespace worldgen::python {
namespace {

namespace fs = std::filesystem;
using namespace nb::literals;

// Runs `work` without the GIL, and then passes on what it warned of.
template <typename Work>
void run_released(const Work& work) {
  std::vector<std::string> warnings;
  const std::exception_ptr failure =
      without_gil([&] { work([&](std::string_view line) { warnings.emplace_back(line); }); });
  warn_of(warnings);  // they may explain the failure
  if (failure) std::rethrow_exception(failure);
}

// Of the first picture, turned upright.
FrameShape own_shape(io::Source source, int channels, const fs::path& name) {
  const std::optional<io::TimedPicture> first = source->next();
  if (!first) throw InputError(fmt::format("{}: holds no frames", name.string()));
  const auto [height, width, stored] = first->picture.shape;
  return first->picture.orientation.transpose ? FrameShape{width, height, channels}
                                              : FrameShape{height, width, channels};
}

// Each frame apart, [1, H, W, C], since their number is known only at the end. With a height of 0
// they keep their size.
nb::list read_frames(const std::variant<fs::path, HostArray>& source, int height, int width,
                     int channels, const nb::dict& named, size_t most_bytes) {
  const io::PromptOptions options = apps::read_prompt_options(read_options(named));
  const auto* path = std::get_if<fs::path>(&source);
  const io::FrameArray array =
      path == nullptr ? frame_array(std::get<HostArray>(source)) : io::FrameArray();
  const fs::path& name = path != nullptr ? *path : array.name;
  std::vector<NewFrames> frames;
  run_released([&](const io::Warn& warn) {
    FrameShape shape{height, width, channels};
    if (height == 0) {
      shape =
          own_shape(path != nullptr ? io::open_pictures(io::prompt_files(*path).front(),
                                                        {1, 1, channels}, io::ignore_warning)
                                    : io::open_array(array, {1, 1, channels}, io::ignore_warning),
                    channels, name);
    }
    io::check_picture_size(name, shape.width, shape.height);
    const auto reader = path != nullptr ? io::open_prompt(*path, shape, options, 0, warn)
                                        : io::open_prompt(array, shape, options, warn);
    const apps::Interruption interruption = signal_check();
    for (std::vector<float> frame(shape.size()); reader->next(frame); interruption()) {
      if ((frames.size() + 1) * shape.size() > most_bytes) {
        throw InputError(fmt::format(
            "{}: its frames take more than {} MiB of memory; read fewer, or smaller ones",
            name.string(), most_bytes >> 20));
      }
      frames.emplace_back(std::vector<size_t>{1}, shape, false).allocate_on_host();
      std::ranges::transform(frame, frames.back().buffers().pixels.begin(), display_byte);
    }
  });
  nb::list list;
  for (NewFrames& frame : frames) list.append(std::move(frame).hand_over());
  return list;
}

io::OutputSpec output_spec(const fs::path& path, const Shape& shape,
                           const apps::NamedOptions& options) {
  const auto value = [&](const char* name) { return apps::OptionValue{options.at(name), name}; };
  const FrameShape frame{static_cast<int>(shape[1]), static_cast<int>(shape[2]),
                         static_cast<int>(shape[3])};
  io::VideoSettings video{.scale = io::default_scale(frame)};
  if (options.contains("fps")) video.fps = value("fps").number(io::kMinFps, io::kMaxFps);
  if (options.contains("crf")) video.crf = value("crf").integer(0, io::kMaxCrf);
  if (options.contains("scale")) video.scale = value("scale").integer(1, io::kMaxScale);
  return {apps::OptionValue{path, "path"}.path(), frame, shape[0], video};
}

// `frames` is [frames, H, W, C], and not empty.
void save_video(const fs::path& path, const HostArray& frames, const nb::dict& options) {
  const io::FrameArray array = frame_array(frames);
  const io::OutputSpec spec = output_spec(path, array.shape, read_options(options));
  run_released([&](const io::Warn& /*warn*/) {
    io::check_settings(spec);
    io::check_writable(spec);
    const std::unique_ptr<io::Sink> sink = io::open_sink(spec);
    const apps::Interruption interruption = signal_check();
    std::vector<float> values(spec.shape.size());
    std::vector<uint8_t> pixels(values.size());
    for (int64_t frame = 0; frame < spec.frames; ++frame, interruption()) {
      array.read(frame * values.size(), values);
      if (!array.is_floating) std::ranges::transform(values, values.begin(), sample_from_byte);
      std::ranges::transform(values, pixels.begin(), display_byte);
      sink->write({values, pixels});
    }
    sink->finish();
    sink->publish(io::Ending::kComplete);
  });
}

// Runs of equal actions: their ids or their vectors end to end, and the step after each run's last.
nb::tuple read_actions(const std::variant<std::string, fs::path>& source,
                       std::vector<std::string> names, std::optional<int> count, int dim) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  const io::ActionSpace space{.count = count.value_or(io::ActionSpace::kUnknownCount),
                              .names = std::move(names),
                              .range = {std::vector(dim, -kLargest), std::vector(dim, kLargest)}};
  std::vector<float> values;
  std::vector<uint64_t> ends;
  run_released([&](const io::Warn& warn) {
    const auto* path = std::get_if<fs::path>(&source);
    const io::ActionSequence actions =
        path != nullptr ? io::read_actions(*path, space, warn)
                        : io::load_actions(std::get<std::string>(source), space, {}, warn);
    for (const io::ActionSequence::Run& run : actions.runs()) {
      if (dim == 0) values.push_back(static_cast<float>(run.id));
      std::ranges::copy(space.range.numbers(run.controls), std::back_inserter(values));
      ends.push_back(run.end);
    }
  });
  return nb::make_tuple(values, ends);
}

}  // namespace

void define_media(nb::module_& module) {
  module.def("read_frames", read_frames)
      .def("save_video", save_video)
      .def("read_actions", read_actions, "source"_a, "names"_a, "count"_a.none(), "dim"_a)
      .def("episode_array", nb::overload_cast<const std::vector<std::string>&, const std::string&>(
                                io::episode_array))
      .def("list_entries", [](const std::string& text) { return io::list_entries(text); })
      .def("read_text", [](const fs::path& path) {
        return text_of(io::read_text(path, io::kMaxActionFileBytes));
      });
}

}  // namespace worldgen::python
