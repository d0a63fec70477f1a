#include "io/media/footage.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <set>

#include "core/base/pixels.h"
#include "io/base/file.h"
#include "io/base/text.h"
#include "io/media/picture_source.h"
#include "io/tensors/npz.h"

namespace worldgen::io {
namespace {

namespace fs = std::filesystem;
using Kind = Recording::Kind;

constexpr std::string_view kVideoExtensions[] = {".mp4", ".m4v", ".mov",  ".mkv", ".webm",
                                                 ".avi", ".mpg", ".mpeg", ".gif", ".y4m"};
constexpr std::string_view kActionExtensions[] = {".npy",  ".csv",   ".tsv", ".txt",
                                                  ".json", ".jsonl", ".pt"};
constexpr int kEpisodeVersion = 1;
constexpr size_t kPiece = 1 << 16;  // elements that are read at once

std::string extension_of(const fs::path& path) { return lower_case(path.extension().string()); }

Kind kind_of(const fs::path& path) {
  const std::string extension = extension_of(path);
  return extension == ".npz" ? Kind::kEpisode : extension == ".npy" ? Kind::kArray : Kind::kVideo;
}

bool is_footage(const fs::path& path) {
  return lower_case(path.filename().string()) == "frames.npy" || kind_of(path) == Kind::kEpisode ||
         std::ranges::count(kVideoExtensions, extension_of(path)) > 0;
}

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error, ignored;
  for (const auto& entry : fs::directory_iterator(folder.empty() ? "." : folder, error)) {
    const fs::path name = entry.path().filename();
    if (!entry.is_directory(ignored) && !name.string().starts_with('.'))
      files.push_back(folder / name);
  }
  if (error) refuse(folder, "cannot be read: " + error.message());
  std::ranges::sort(files);
  return files;
}

void check_version(const ZipArchive& archive) {
  const std::optional<std::string> name = episode_array(archive, "version");
  if (!name) return;
  NpzArray array(archive, *name);
  float version = 0;
  if (array.size() == 1) array.read(0, {&version, 1});
  if (version > kEpisodeVersion)
    refuse(archive.path(), "is from a later worldgen; upgrade to read it");
}

// The frames of a .npy file, or an episode's observations.
class StoredFrames {
 public:
  StoredFrames(const Recording& recording, FrameShape model) : path_(recording.path) {
    if (recording.kind == Kind::kArray) {
      array_.emplace(path_);
    } else {
      const ZipArchive archive(path_);
      check_version(archive);
      const std::optional<std::string> name = episode_array(archive, "observations");
      if (!name) {
        refuse(path_, "has no 'observations'; save np.savez(file, observations=..., actions=...)");
      }
      observations_.emplace(archive, *name);
    }
    check_shape(model);
  }

  const NpyLayout& layout() const {
    return array_ ? static_cast<const NpyLayout&>(*array_) : *observations_;
  }
  FrameShape frame_shape() const { return frame_; }

  void read(size_t first, std::span<float> values) {
    array_ ? array_->read(first, values) : observations_->read(first, values);
    if (!layout().is_floating()) std::ranges::transform(values, values.begin(), sample_from_byte);
  }

  void verify(const Warn& warn) {
    if (layout().is_floating()) check_range(warn);
    if (observations_) observations_->finish();
  }

 private:
  void check_shape(FrameShape model) {
    Shape sizes = layout().shape();
    if (observations_ && sizes.size() == 3) sizes.push_back(1);  // as Gymnasium gives grey frames
    const bool is_picture = layout().is_floating() || layout().type_name() == "uint8";
    const bool has_frames = (sizes.size() == 4 || sizes.size() == 5) && layout().size() > 0;
    if (!is_picture || !has_frames ||
        (sizes.back() != model.channels &&
         std::max<int64_t>(sizes.back(), model.channels) > kMaxColourChannels)) {
      refuse(path_,
             fmt::format("holds {0} {1}; expected uint8 or floats in [-1, 1], as [frames, "
                         "H, W, {2}] or [clips, frames, H, W, {2}]",
                         layout().type_name(), shape_text(layout().shape()), model.channels));
    }
    const auto frame = std::span(sizes).last(3);
    check_picture_size(path_, frame[1], frame[0]);
    frame_ = {static_cast<int>(frame[0]), static_cast<int>(frame[1]), static_cast<int>(frame[2])};
  }

  void check_range(const Warn& warn) {
    std::vector<float> values;
    float least = 0, most = 0;
    for (size_t first = 0; first < layout().size(); first += values.size()) {
      values.resize(std::min(kPiece, layout().size() - first));
      read(first, values);
      for (const float value : values) {
        if (std::isnan(value) || std::abs(value) > kLargestSample) {
          refuse(path_, fmt::format("holds the value {}; floats must be in [-1, 1], and values up "
                                    "to 255 must be uint8",
                                    value));
        }
        least = std::min(least, value);
        most = std::max(most, value);
      }
    }
    if (least == 0 && most > 0 && most <= 1.001F) warn(kUnitRangeWarning);
  }

  fs::path path_;
  std::optional<NpyFile> array_;  // one or the other
  std::optional<NpzArray> observations_;
  FrameShape frame_;
};

// Step t ends its episode at frame t + 1. The step after that is the reset.
std::vector<int64_t> find_resets(const Recording& recording) {
  const ZipArchive archive(recording.path);
  const int64_t each = recording.clip_frames > 0 ? recording.clip_frames : recording.frames;
  const auto steps = static_cast<size_t>(recording.frames / each * (each - 1));
  std::set<int64_t> resets;
  for (const char* ours : {"terminated", "truncated"}) {
    const std::optional<std::string> name = episode_array(archive, ours);
    if (!name) continue;
    NpzArray flags(archive, *name);
    if (flags.size() == 1) continue;  // one flag, for how the episode ended
    if (flags.size() != steps) {
      refuse(recording.path, fmt::format("{} has the shape {}; expected one for each of {} steps",
                                         *name, shape_text(flags.shape()), steps));
    }
    for (int64_t step = 0; step < static_cast<int64_t>(steps); ++step) {
      float flag = 0;
      flags.read(step, {&flag, 1});
      const int64_t next = step % (each - 1) + 2;
      if (flag != 0 && next < each) resets.insert(step / (each - 1) * each + next);
    }
  }
  return {resets.begin(), resets.end()};
}

FrameReader array_reader(const Recording& recording, FrameShape shape, Fit fit) {
  return [array = std::make_shared<StoredFrames>(recording, shape), shape, fit](
             int64_t index, std::span<float> frame) {
    const FrameShape stored = array->frame_shape();
    if (stored == shape && fit != Fit::kPillowCrop) return array->read(index * shape.size(), frame);
    std::vector<float> values(stored.size());
    array->read(index * values.size(), values);
    const auto read_row = [&values](int y, std::span<float> row) {
      std::copy_n(&values[y * row.size()], row.size(), row.begin());
    };
    fit_picture({stored, {}, read_row}, shape, frame, fit);
  };
}

FrameReader video_reader(const fs::path& path, FrameShape shape, Fit fit) {
  const std::shared_ptr<PictureSource> source = open_pictures(path, shape, ignore_warning);
  return [=, decoded = int64_t{0}](int64_t index, std::span<float> frame) mutable {
    for (; decoded <= index; ++decoded) {
      const std::optional<TimedPicture> next = source->next();
      if (!next) refuse(path, "changed while it was in use; run again");
      if (decoded == index) fit_picture(next->picture, shape, frame, fit);
    }
  };
}

}  // namespace

std::vector<Recording> find_recordings(const fs::path& path) {
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  if (!is_folder) const MappedFile readable(path);
  std::vector<Recording> recordings;
  if (!is_folder) recordings.push_back({kind_of(path), path});
  std::map<std::string, std::vector<fs::path>> action_files;  // by stem
  for (const fs::path& file : files_in(is_folder ? path : path.parent_path())) {
    if (is_folder && is_footage(file)) recordings.push_back({kind_of(file), file});
    if (std::ranges::count(kActionExtensions, extension_of(file)) > 0)
      action_files[lower_case(file.stem().string())].push_back(file);
  }
  if (recordings.empty()) refuse(path, "holds no .npz episodes, frames.npy or videos");
  for (Recording& recording : recordings) {
    if (recording.kind == Kind::kEpisode) continue;
    std::vector<fs::path>& files = recording.action_files;
    files =
        action_files[recording.kind == Kind::kArray ? "actions"
                                                    : lower_case(recording.path.stem().string())];
    // A .pt beside another action file holds something else, such as latents.
    if (files.size() > 1)
      std::erase_if(files, [](auto& file) { return extension_of(file) == ".pt"; });
  }
  return recordings;
}

void measure(Recording& recording, FrameShape shape, const Warn& warn) {
  const Warn warn_of_file = [&](std::string_view problem) {
    warn(fmt::format("{}: {}", printable(recording.path.string()), problem));
  };
  if (recording.kind == Kind::kVideo) {
    for (const Source source = open_pictures(recording.path, shape, warn_of_file); source->next();)
      ++recording.frames;
    if (recording.frames == 0) refuse(recording.path, "holds no frames");
    return;
  }
  StoredFrames array(recording, shape);
  array.verify(warn_of_file);
  const Shape& sizes = array.layout().shape();
  recording.frames = static_cast<int64_t>(array.layout().size() / array.frame_shape().size());
  recording.clip_frames = sizes.size() == 5 ? sizes[1] : 0;
  if (recording.kind == Kind::kEpisode) recording.resets = find_resets(recording);
}

std::optional<std::string> episode_array(const std::vector<std::string>& names,
                                         const std::string& ours) {
  static const std::vector<std::vector<std::string>> kSynonyms = {
      {"observations", "obs", "frames", "images"},
      {"actions", "action"},
      {"rewards", "reward"},
      {"terminated", "terminations", "terminals"},
      {"truncated", "truncations", "timeouts"}};
  const auto row =
      std::ranges::find_if(kSynonyms, [&](const auto& each) { return each[0] == ours; });
  for (const std::string& wanted : row == kSynonyms.end() ? std::vector{ours} : *row) {
    auto found = std::ranges::find(names, wanted);
    if (found == names.end())
      found =
          std::ranges::find_if(names, [&](const auto& name) { return lower_case(name) == wanted; });
    if (found != names.end()) return *found;
  }
  return std::nullopt;
}

std::optional<std::string> episode_array(const ZipArchive& archive, const std::string& ours) {
  return episode_array(NpzArray::names_in(archive), ours);
}

FrameReader open_frames(const Recording& recording, FrameShape shape, Fit fit) {
  return recording.kind == Kind::kVideo ? video_reader(recording.path, shape, fit)
                                        : array_reader(recording, shape, fit);
}

}  // namespace worldgen::io
