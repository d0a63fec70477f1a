#include "io/media/picture_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "io/base/file.h"
#include "io/media/container.h"
#include "io/media/frame_array.h"
#include "io/media/image.h"
#include "io/tensors/npy.h"

namespace worldgen::io {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

FrameArray read_npy(const fs::path& path) {
  const NpyFile file(path);
  if (!file.is_floating() && file.type_name() != "uint8") {
    refuse(path, fmt::format("holds {}; expected float32 in [-1, 1] or uint8", file.type_name()));
  }
  return {path, file.shape(), file.is_floating(),
          [file](size_t first, std::span<float> out) { file.read(first, out); }};
}

class StillSource final : public PictureSource {
 public:
  explicit StillSource(SourcePicture picture) : picture_(TimedPicture{std::move(picture)}) {}

  std::optional<TimedPicture> next() override { return std::exchange(picture_, std::nullopt); }

 private:
  std::optional<TimedPicture> picture_;
};

bool is_webp(std::string_view bytes) {
  return bytes.starts_with("RIFF") && slice(bytes, 8, 4) == "WEBP";
}

// With BigTIFF.
bool is_tiff(std::string_view bytes) {
  constexpr std::array kMagics = {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv};
  return std::ranges::count(kMagics, bytes.substr(0, 4)) > 0;
}

// The brands of stills. Sequences have others, and are read as MP4.
bool is_heif(std::string_view bytes) {
  constexpr std::array kBrands = {"ftypheic"sv, "ftypheix"sv, "ftypheim"sv, "ftypheis"sv,
                                  "ftypmif1"sv, "ftypmif2"sv, "ftypavif"sv};
  return std::ranges::count(kBrands, slice(bytes, 4, 8)) > 0;
}

}  // namespace

Source open_pictures(const fs::path& path, FrameShape shape, const Warn& warn) {
  const MappedFile file(path);
  const std::string_view bytes = file.bytes();
  if (bytes.starts_with(kNpyMagic)) return open_array(read_npy(path), shape, warn);
  if (shape.channels > kMaxColourChannels) {
    refuse(path, fmt::format("a picture cannot fill this model's {} channels; give a .npy file",
                             shape.channels));
  }
  if (is_still_image(bytes)) return std::make_unique<StillSource>(read_image(bytes, path));
  if (is_heif(bytes)) return std::make_unique<StillSource>(read_heif(bytes, path, warn));
  if (is_webp(bytes)) return open_webp(path, shape, warn);
  return is_tiff(bytes) ? open_tiff(path, shape, warn) : open_video(path, shape, warn);
}

bool starts_like_picture(std::string_view bytes) {
  return is_still_image(bytes) || is_webp(bytes) || is_tiff(bytes) || is_heif(bytes);
}

void check_picture_size(const fs::path& path, int64_t width, int64_t height, int64_t max_pixels) {
  if (height <= 0 || width <= max_pixels / height) return;
  refuse(path, fmt::format("is {}x{}; the limit is {} pixels", width, height, max_pixels));
}

void warn_if_hdr(int transfer, const Warn& warn) {
  constexpr int kPq = 16, kHlg = 18;
  if (transfer != kPq && transfer != kHlg) return;
  warn(fmt::format("is HDR ({}), and will look dull, as there is no tone mapping; export it as SDR",
                   transfer == kPq ? "PQ" : "HLG"));
}

}  // namespace worldgen::io
