#pragma once

// A file's pictures at their own size, from whichever library reads its format. Everything here
// throws InputError. Warnings do not name the file.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>

#include "io/base/limits.h"
#include "io/base/warn.h"
#include "io/media/resize.h"

namespace worldgen::io {

// Generated frames overshoot [−1, 1] a little. Values far outside it are on another scale.
constexpr float kLargestSample = 32;
constexpr std::string_view kUnitRangeWarning =
    "nothing in it is negative, so its range may be [0, 1]; floats are read as [-1, 1], so save "
    "2 * x - 1";

struct TimedPicture {
  SourcePicture picture;
  std::optional<double> start = {};  // in seconds, if the format records it
  double last_duration = 0;          // how long it shows if no picture follows; 0 if unknown
};

class PictureSource {
 public:
  virtual ~PictureSource() = default;

  // Nothing after the last. A picture can be read until the next call.
  virtual std::optional<TimedPicture> next() = 0;
};

using Source = std::unique_ptr<PictureSource>;

// Chooses by the file's content. `shape` is the model's.
Source open_pictures(const std::filesystem::path& path, FrameShape shape, const Warn& warn);
// Whether a file that starts so is PNG, JPEG, WebP, TIFF, HEIC or AVIF.
bool starts_like_picture(std::string_view bytes);

// A video, an animation or a less common kind of image, through libav, which can open no file but
// this one. `orientation` replaces the one that libav finds.
Source open_video(const std::filesystem::path& path, FrameShape shape, const Warn& warn,
                  std::optional<Orientation> orientation = {});
Source open_webp(const std::filesystem::path& path, FrameShape shape, const Warn& warn);
Source open_tiff(const std::filesystem::path& path, FrameShape shape, const Warn& warn);
SourcePicture read_heif(std::string_view bytes, const std::filesystem::path& path,
                        const Warn& warn);

void check_picture_size(const std::filesystem::path& path, int64_t width, int64_t height,
                        int64_t max_pixels = kMaxPicturePixels);
// `transfer` is a code of ITU-T H.273.
void warn_if_hdr(int transfer, const Warn& warn);

}  // namespace worldgen::io
