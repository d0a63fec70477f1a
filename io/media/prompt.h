#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "io/base/warn.h"
#include "io/media/resize.h"

namespace worldgen::io {

// They apply in this order. One that is empty was not given.
struct PromptOptions {
  // Of the file's own frames, from 0; `end` is left out.
  struct Range {
    int64_t first = 0;
    std::optional<int64_t> end = {};
  };
  static constexpr double kModelFps = 0;

  std::optional<Range> range = {};
  std::optional<double> fps = {};  // to resample to
  std::optional<Fit> fit = {};
};

// The frames of a prompt, one at a time, in memory that does not grow with their number.
class PromptReader {
 public:
  virtual ~PromptReader() = default;

  // Fills [H, W, C], nominally in [−1, 1], or returns false after the last frame and leaves that.
  // Throws InputError for a damaged frame.
  virtual bool next(std::span<float> frame) = 0;
};

// The files that a prompt reads: the path itself, or a folder's images in natural order.
std::vector<std::filesystem::path> prompt_files(const std::filesystem::path& path);

// An image, a video, a folder of images in natural order, or .npy, resized to `shape`.
// Throws InputError unless there is a readable first frame. Some warnings come only while reading.
// With a `model_fps` of 0, any frame rate will do.
std::unique_ptr<PromptReader> open_prompt(const std::filesystem::path& path, FrameShape shape,
                                          const PromptOptions& options = {}, double model_fps = 30,
                                          const Warn& warn = ignore_warning);

}  // namespace worldgen::io
