#include "apps/eval/clips.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <set>

#include "core/base/error.h"
#include "io/base/file.h"

namespace worldgen::apps {

ClipSet::ClipSet(std::span<const std::filesystem::path> data, const ClipOptions& options,
                 FrameShape shape)
    : options_(options) {
  std::set<std::filesystem::path> seen;
  for (const std::filesystem::path& path : data) {
    for (io::Recording& recording : io::find_recordings(path)) {
      if (seen.insert(real_path(recording.path)).second)
        recordings_.push_back(std::move(recording));
    }
  }
  std::set<std::string, std::less<>> problems;  // each is told once, however many files have it
  for (size_t index = 0; index < recordings_.size(); ++index) {
    io::Recording& recording = recordings_[index];
    watch_.add(recording.path);
    for (const auto& file : recording.action_files) watch_.add(file);
    io::measure(recording, shape, [&](std::string_view line) {
      if (problems.emplace(line.substr(line.rfind(": "))).second) warn(line);
    });
    add_runs(index);
  }
  if (available_ == 0) {
    io::refuse(data.front(),
               fmt::format("a clip needs {} frames, for --context {} and --horizon {}, but the "
                           "longest here has {}",
                           options.length(), options.context, options.horizon, longest_));
  }
  if (too_short_ > 0) {
    warn(fmt::format("left out {} with fewer than the {} frames that a clip needs",
                     counted(too_short_, "episode"), options.length()));
  }
  size_ = std::min<int64_t>(available_, options.most.value_or(std::numeric_limits<int>::max()));
}

void ClipSet::add_runs(size_t recording) {
  const io::Recording& file = recordings_[recording];
  const int length = options_.length(), stride = options_.stride.value_or(length);
  const bool is_cut = file.clip_frames > 0;  // into clips, each of which is used once
  auto reset = file.resets.begin();
  for (int64_t first = 0, end = 0; first < file.frames; first = end) {
    end = is_cut ? first + file.clip_frames : file.frames;
    reset = std::upper_bound(reset, file.resets.end(), first);
    const int64_t episode_end = reset == file.resets.end() ? end : std::min(end, *reset);
    const int64_t frames = episode_end - first;
    if (!is_cut) end = episode_end;
    longest_ = std::max(longest_, frames);
    if (frames < length) {
      ++too_short_;
    } else if (is_cut) {
      add_run(recording, first, file.clip_frames, 1);
    } else {
      add_run(recording, first, stride, (frames - length) / stride + 1);
    }
  }
}

void ClipSet::add_run(size_t recording, int64_t first, int64_t stride, int64_t clips) {
  const Run* last = runs_.empty() ? nullptr : &runs_.back();
  const bool continues = last != nullptr && last->recording == recording &&
                         last->first + (available_ - last->clips_before) * stride == first;
  if (!continues) runs_.push_back({recording, first, stride, available_});
  available_ += clips;
}

ClipSet::Place ClipSet::place(int64_t clip) const {
  // clip × available / size, without overflow.
  const int64_t index = clip * (available_ / size_) + clip * (available_ % size_) / size_;
  const Run& run = *std::prev(std::ranges::upper_bound(runs_, index, {}, &Run::clips_before));
  return {&recordings_[run.recording], run.first + (index - run.clips_before) * run.stride};
}

void ClipSet::claim_files(PathClaims& claims) const {
  for (const io::Recording& recording : recordings_) {
    claims.read(recording.path, "part of the footage");
    for (const auto& file : recording.action_files) claims.read(file, "part of the footage");
  }
}

bool takes_actions(const HostModel& model) {
  const io::ActionSpace& space = model.action_space();
  return space.count > 1 || space.buttons > 0 || !space.range.empty();
}

ClipReader::ClipReader(const ClipSet& clips, const HostModel& model, std::optional<io::Fit> fit)
    : clips_(clips), model_(model), fit_(model.fit(fit)) {}

void ClipReader::move_to(const io::Recording* recording) {
  if (std::exchange(recording_, recording) == recording) return;
  read_frame_ = nullptr;
  read_action_ = nullptr;
  recent_.clear();
}

std::vector<ClipReader::Frame> ClipReader::frames(int64_t clip) {
  const auto [recording, first] = clips_.place(clip);
  move_to(recording);
  if (!read_frame_) read_frame_ = io::open_frames(*recording, model_.frame_shape(), fit_);
  while (!recent_.empty() && recent_end_ - std::ssize(recent_) < first) recent_.pop_front();
  recent_end_ = first + std::ssize(recent_);
  while (std::ssize(recent_) < clips_.options().length()) {
    std::vector<float> frame(model_.frame_shape().size());
    read_frame_(recent_end_++, frame);
    recent_.push_back(std::make_shared<const std::vector<float>>(std::move(frame)));
  }
  return {recent_.begin(), recent_.end()};
}

std::vector<Action> ClipReader::actions(int64_t clip) {
  std::vector<Action> actions(clips_.options().length());
  if (!takes_actions(model_)) return actions;
  const auto [recording, first] = clips_.place(clip);
  move_to(recording);
  if (!read_action_) {
    read_action_ = io::open_actions(
        *recording,
        {model_.action_space(), model_.frames_per_step(), model_.model()->first_step_frames()},
        model_.warn_once());
  }
  for (int64_t i = 0; i < std::ssize(actions); ++i) actions[i] = read_action_(first + i);
  return actions;
}

ActionShuffle::ActionShuffle(const ClipSet& clips, const HostModel& model)
    : clip_count_(clips.size()) {
  constexpr int kMostDonors = 1024, kMostActions = 1 << 18;
  groups_ = std::min<int64_t>(clip_count_,
                              std::clamp(kMostActions / clips.options().horizon, 2, kMostDonors));
  if (!takes_actions(model)) return;
  ClipReader reader(clips, model);
  for (int64_t clip = 0; clip < clip_count_; ++clip) {
    const std::vector<Action> actions = reader.actions(clip);
    if (group_of(clip) == donors_.size())
      donors_.emplace_back(actions.begin() + clips.options().context, actions.end());
  }
  // Sattolo's shuffle leaves nothing in its place. This generator is the same everywhere.
  std::mt19937_64 random;
  for (size_t i = donors_.size() - 1; i > 0; --i) std::swap(donors_[i], donors_[random() % i]);
}

std::vector<Action> ActionShuffle::shuffled(int64_t clip, std::vector<Action> actions) const {
  const std::vector<Action>& future = donors_[group_of(clip)];
  std::ranges::copy_backward(future, actions.end());
  return actions;
}

}  // namespace worldgen::apps
