#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "io/base/file.h"
#include "io/base/text.h"
#include "io/media/footage.h"
#include "io/tensors/npz.h"
#include "io/tensors/torch_archive.h"

namespace worldgen::io {
namespace {

namespace fs = std::filesystem;

// The actions of a file, clip after clip.
struct Entries {
  fs::path path;
  Shape shape;
  ActionReader at;
};

using ReadElements = std::function<void(size_t first, std::span<float>)>;

// The last axis holds a vector's numbers. It may be left out if there is only one.
Entries vector_entries(const fs::path& path, Shape shape, const ActionRange& range,
                       const ReadElements& read) {
  if (shape.size() > 1 && shape.back() == range.size()) {
    shape.pop_back();
  } else if (range.size() > 1) {
    refuse(path, fmt::format("its actions have the shape {}; this model takes [steps, {}]",
                             shape_text(shape), range.size()));
  }
  return {path, shape, [=](int64_t index) {
            std::vector<float> numbers(range.size());
            read(index * numbers.size(), numbers);
            if (!std::ranges::all_of(numbers, [](float number) { return std::isfinite(number); }))
              refuse(path, fmt::format("has an action that is not finite, at index {}", index));
            return Action{.controls = {.raw = RawReading(std::move(numbers))}};
          }};
}

Entries array_entries(const fs::path& path, const Shape& shape, const ActionSpace& space,
                      const ReadElements& read) {
  if (!space.range.empty()) return vector_entries(path, shape, space.range, read);
  if (space.buttons > 0) {
    refuse(path,
           "holds action ids, but this model takes keys; give frames.npy or videos, with "
           "their keys as a script, CSV or JSON");
  }
  return {path, shape, [=, count = space.count](int64_t index) {
            float id = 0;
            read(index, std::span(&id, 1));
            if (id >= 0 && id < static_cast<float>(count) && id == std::trunc(id))
              return Action{static_cast<int32_t>(id)};
            refuse(path, fmt::format("has the action {}, at index {}; this model takes whole "
                                     "numbers from 0 to {}",
                                     id, index, count - 1));
          }};
}

Entries episode_entries(const fs::path& path, const ActionRules& rules) {
  const ZipArchive archive(path);
  const std::optional<std::string> name = episode_array(archive, "actions");
  if (!name) {
    refuse(path, "has no 'actions'; save np.savez(file, observations=..., actions=...)");
  }
  NpzArray(archive, *name).finish();
  const auto array = std::make_shared<NpzArray>(archive, *name);
  return array_entries(path, array->shape(), rules.space,
                       [array](size_t first, auto ids) { array->read(first, ids); });
}

const fs::path& action_file(const Recording& recording) {
  const std::vector<fs::path>& files = recording.action_files;
  if (files.empty()) {
    const bool is_array = recording.kind == Recording::Kind::kArray;
    refuse(recording.path,
           fmt::format("has no action file; put {}.npy, .csv, .txt or .json beside it",
                       is_array ? "actions" : printable(recording.path.stem().string())));
  }
  if (files.size() > 1) {
    refuse(recording.path,
           fmt::format("both {} and {} could be its actions; keep one",
                       quote(files[0].filename().string()), quote(files[1].filename().string())));
  }
  return files.front();
}

Entries file_entries(const fs::path& path, const ActionSpace& space, const Warn& warn) {
  const std::string extension = lower_case(path.extension().string());
  if (extension == ".npy") {
    const NpyFile array(path);
    return array_entries(path, array.shape(), space,
                         [array](size_t first, auto ids) { array.read(first, ids); });
  }
  if (const auto tensor = extension == ".pt" ? read_torch_tensor(path, "actions") : std::nullopt) {
    return array_entries(path, tensor->shape(), space,
                         [tensor](size_t first, auto ids) { tensor->read_floats(first, ids); });
  }
  const auto sequence = std::make_shared<ActionSequence>(read_actions(path, space, warn));
  return {path, {static_cast<int64_t>(sequence->size())}, [sequence](int64_t index) {
            return sequence->at(index);
          }};
}

// Whether it is [clips, each] or flat. Axes of length one do not count.
bool has_entries(Shape shape, int64_t clips, int64_t each) {
  Shape wanted = {clips, each};
  std::erase(shape, 1);
  std::erase(wanted, 1);
  return shape == wanted || shape == Shape{clips * each};
}

}  // namespace

ActionReader open_actions(const Recording& recording, const ActionRules& rules, const Warn& warn) {
  const int64_t frames = recording.clip_frames > 0 ? recording.clip_frames : recording.frames;
  const int64_t clips = recording.frames / frames;
  const std::string of_each = clips > 1 ? fmt::format(" in each of {} clips", clips) : "";

  if (recording.kind == Recording::Kind::kEpisode) {
    const Entries entries = episode_entries(recording.path, rules);
    if (!has_entries(entries.shape, clips, frames - 1)) {
      refuse(entries.path,
             fmt::format("its actions have the shape {}, but {} observations{} need {}, one "
                         "between each two",
                         shape_text(entries.shape), frames, of_each, frames - 1));
    }
    return [entries, frames, resets = recording.resets](int64_t index) {
      const bool is_first = index % frames == 0 || std::ranges::binary_search(resets, index);
      return is_first ? Action{} : entries.at(index - index / frames - 1);
    };
  }

  const Entries entries = file_entries(action_file(recording), rules.space, warn);
  if (has_entries(entries.shape, clips, frames)) return entries.at;
  const auto step_of = [each = rules.frames_per_step, first = rules.first_step_frames](
                           int64_t frame) { return (frame + each - first) / each; };
  const int64_t steps = step_of(frames - 1) + 1;
  if (!has_entries(entries.shape, clips, steps)) {
    refuse(entries.path,
           fmt::format("has {} actions, but {} has {} frames{}; give one for each frame{}",
                       entries.shape.size() == 1 ? std::to_string(entries.shape[0])
                                                 : shape_text(entries.shape),
                       printable(recording.path.filename().string()), frames, of_each,
                       steps == frames ? "" : fmt::format(", or for each of {} steps", steps)));
  }
  return
      [=](int64_t index) { return entries.at(index / frames * steps + step_of(index % frames)); };
}

}  // namespace worldgen::io
