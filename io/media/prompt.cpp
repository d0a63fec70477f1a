#include "io/media/prompt.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <set>
#include <utility>
#include <vector>

#include "io/base/file.h"
#include "io/base/limits.h"
#include "io/base/text.h"
#include "io/media/frame_array.h"

namespace worldgen::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kImageExtensions[] = {
    ".png", ".apng", ".jpg",  ".jpeg", ".jpe", ".jfif", ".pjpeg", ".webp", ".bmp",
    ".gif", ".tif",  ".tiff", ".ppm",  ".pgm", ".avif", ".heic",  ".heif", ".hif"};
constexpr std::string_view kUnreadExtensions[] = {
    ".jxl", ".jp2", ".j2k", ".exr", ".hdr", ".tga", ".qoi", ".dds", ".psd", ".svg", ".ico",
    ".pbm", ".pnm", ".pam", ".pfm", ".dpx", ".dng", ".cr2", ".cr3", ".nef", ".arw"};

constexpr double kMostStretch = 1.2;  // that needs no warning

// Sorts "frame2" before "Frame10": each number gets its length in front, without leading zeros.
std::string natural_key(const fs::path& path) {
  constexpr const char* kDigits = "0123456789";
  const std::string name = lower_case(path.stem().string());
  std::string key;
  for (size_t at = 0; at < name.size();) {
    const size_t end = std::min(name.find_first_not_of(kDigits, at), name.size());
    if (end == at) {
      key += name[at++];
      continue;
    }
    const size_t start = std::min(name.find_first_not_of('0', at), end);
    key += fmt::format("{:03}{}", end - start, name.substr(start, end - start));
    at = end;
  }
  return key;
}

bool holds_picture(const fs::directory_entry& entry) {
  std::error_code ignored;
  if (!entry.is_regular_file(ignored)) return false;
  std::array<char, 16> head{};
  std::ifstream(entry.path(), std::ios::binary).read(head.data(), head.size());
  return starts_like_picture({head.data(), head.size()});
}

std::vector<fs::path> files_of(const fs::path& path, const Warn& warn) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return {path};
  std::vector<fs::path> files, skipped;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    if (entry.path().filename().string().starts_with('.')) continue;
    const std::string extension = lower_case(entry.path().extension().string());
    if (std::ranges::count(kImageExtensions, extension) > 0) {
      files.push_back(entry.path());
    } else if (std::ranges::count(kUnreadExtensions, extension) > 0 || holds_picture(entry)) {
      skipped.push_back(entry.path());
    }
  }
  if (error) refuse(path, "cannot be read: " + error.message());
  if (!skipped.empty()) {
    warn(fmt::format(
        "{}: this picture{} is skipped; a folder's frames must be named .png, .jpg or the like",
        printable(std::ranges::min(skipped).string()),
        skipped.size() > 1 ? fmt::format(", like {} more,", skipped.size() - 1) : ""));
  }
  if (files.empty()) refuse(path, "holds no images, such as .png or .jpg files");
  std::ranges::sort(files, {}, [](const auto& file) { return std::pair(natural_key(file), file); });
  return files;
}

// Reads files one after another, with one open at a time. It stays a picture ahead, since only the
// next one's timestamp says how long a picture shows.
class FileReader final : public PromptReader {
 public:
  using Open = std::function<Source(const fs::path&, FrameShape, const Warn&)>;

  FileReader(const fs::path& path, std::vector<fs::path> files, Open open, FrameShape shape,
             const PromptOptions& options, double model_fps, const Warn& warn)
      : path_(path),
        files_(std::move(files)),
        open_(std::move(open)),
        shape_(shape),
        options_(options),
        range_(options.range.value_or(PromptOptions::Range())),
        fps_(options.fps > PromptOptions::kModelFps ? *options.fps : model_fps),
        warn_(warn),
        frame_(shape.size()) {
    do {
      read_ahead();
    } while (ahead_ && pictures_ <= range_.first);
    if (!ahead_) {
      refuse(path,
             fmt::format("has {} frames, and prompt-range starts at frame {}, counting from 0",
                         pictures_, range_.first));
    }
    advance();  // so that a bad start is found on opening
  }

  bool next(std::span<float> frame) override {
    while (given_ == due_) {
      if (!ahead_) return false;
      advance();
    }
    ++given_;
    std::ranges::copy(frame_, frame.begin());
    return true;
  }

 private:
  // Once for each problem, however many files have it.
  void warn(const fs::path& path, std::string_view problem) {
    if (warned_.emplace(problem).second)
      warn_(fmt::format("{}: {}", printable(path.string()), problem));
  }

  void read_ahead() {
    ahead_ = source_ ? source_->next() : std::nullopt;
    if (!ahead_ && opened_ < files_.size()) {
      const fs::path& file = files_[opened_++];
      source_.reset();
      source_ =
          open_(file, shape_, [this, &file](std::string_view problem) { warn(file, problem); });
      ahead_ = source_->next();
      if (!ahead_) refuse(file, "holds no frames");
    }
    if (ahead_) ++pictures_;
  }

  // Takes the picture that is ahead, and works out how many frames it makes.
  void advance() {
    check_shape(ahead_->picture);
    fit_picture(ahead_->picture, shape_, frame_, options_.fit.value_or(Fit::kStretch));
    const bool is_timed = files_.size() == 1 && ahead_->start;
    const double start = ahead_->start.value_or(0);
    const double last_duration = ahead_->last_duration;
    const bool ends_range = pictures_ == range_.end;
    ahead_.reset();
    if (!ends_range || (options_.fps && is_timed)) read_ahead();
    if (!ahead_ && range_.end > pictures_) {
      warn(path_,
           fmt::format("has only {} frames, and prompt-range ends at {}", pictures_, *range_.end));
    }

    // Where timestamps jump back, as in joined files, the pace stays as it was.
    const double gap = is_timed && ahead_ ? ahead_->start.value_or(start) - start : 0;
    if (gap > 0 || last_duration > 0) duration_ = gap > 0 ? gap : last_duration;
    if (ends_range) ahead_.reset();
    const bool is_still = !ahead_ && seconds_ == 0 && due_ == 0 && !options_.range;
    if (!is_timed || duration_ == 0 || is_still) {
      if (options_.fps && !is_still) warn(path_, "has no timestamps, so prompt-fps is ignored");
      ++due_;
      return;
    }
    seconds_ += duration_;
    if (options_.fps) return resample();
    ++due_;
    if (fps_ > 0) check_pace();
  }

  // Frame k is the picture that shows just after k / fps, since timestamps are often rounded.
  void resample() {
    constexpr double kLateBy = 0.24;  // frames
    if (duration_ * fps_ > kMaxHeldFrames) {
      refuse(path_, fmt::format("holds one picture for {:g} s, past the limit of {} frames",
                                duration_, kMaxHeldFrames));
    }
    due_ = std::max<int64_t>(due_, std::llround(std::ceil(seconds_ * fps_ - kLateBy)));
    if (!ahead_) due_ = std::max<int64_t>(due_, 1);
  }

  // 29.97 passes for 30, and so do GIF's hundredths of a second. A GIF can go no faster than 50.
  void check_pace() {
    constexpr double kFastestGif = 50;
    const double fps =
        lower_case(path_.extension().string()) == ".gif" ? std::min(fps_, kFastestGif) : fps_;
    const auto frames = static_cast<double>(due_);
    if (std::abs(seconds_ * fps - frames) <= 0.75 + 0.005 * frames && duration_ * fps < 1.9) return;
    warn(path_, fmt::format("its frame rate is not a steady {:g} frames/s, as the model's is, so "
                            "motion and actions "
                            "will be out of step; --prompt-fps model resamples it",
                            fps_));
  }

  void check_shape(const SourcePicture& picture) {
    const double ratio = picture.aspect() * shape_.height / shape_.width;
    if (options_.fit || std::max(ratio, 1 / ratio) <= kMostStretch) return;
    warn(files_[opened_ - 1],
         fmt::format("is stretched to the model's {}x{}, which is another shape; choose with "
                     "--fit crop, pad or stretch",
                     shape_.width, shape_.height));
  }

  fs::path path_;
  std::vector<fs::path> files_;
  Open open_;
  FrameShape shape_;
  PromptOptions options_;
  PromptOptions::Range range_;
  double fps_;
  Warn warn_;
  std::set<std::string> warned_;

  size_t opened_ = 0;
  Source source_;
  std::optional<TimedPicture> ahead_;
  int64_t pictures_ = 0;  // read so far, with the one ahead

  std::vector<float> frame_;
  double duration_ = 0, seconds_ = 0;  // of that frame's picture, and of all up to its end
  int64_t due_ = 0, given_ = 0;        // frames up to that end, and those handed out
};

}  // namespace

std::vector<fs::path> prompt_files(const fs::path& path) { return files_of(path, ignore_warning); }

std::unique_ptr<PromptReader> open_prompt(const fs::path& path, FrameShape shape,
                                          const PromptOptions& options, double model_fps,
                                          const Warn& warn) {
  return std::make_unique<FileReader>(path, files_of(path, warn), open_pictures, shape, options,
                                      model_fps, warn);
}

std::unique_ptr<PromptReader> open_prompt(const FrameArray& array, FrameShape shape,
                                          const PromptOptions& options, const Warn& warn) {
  const auto open = [array](const fs::path& /*name*/, FrameShape to, const Warn& warn_of) {
    return open_array(array, to, warn_of);
  };
  return std::make_unique<FileReader>(array.name, std::vector{array.name}, open, shape, options, 0,
                                      warn);
}

}  // namespace worldgen::io
