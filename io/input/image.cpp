#include "io/input/image.h"

#include <fmt/format.h>
#include <stb_image.h>

#include <array>
#include <limits>
#include <memory>
#include <optional>

#include "io/input/file.h"
#include "io/input/resize.h"
#include "io/input/text.h"

namespace worldgen::io {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kPngMagic = "\x89PNG\r\n\x1A\n";
constexpr std::string_view kJpegMagic = "\xFF\xD8\xFF";

// Empty past the end, so that damaged metadata reads as zeros.
std::string_view slice(std::string_view bytes, size_t offset, size_t size) {
  return bytes.substr(std::min(offset, bytes.size()), size);
}

size_t big_endian(std::string_view bytes) {
  size_t value = 0;
  for (const char byte : bytes) value = value << 8 | static_cast<unsigned char>(byte);
  return value;
}

std::optional<std::string_view> png_chunk(std::string_view bytes, std::string_view type) {
  for (size_t at = kPngMagic.size(); at + 12 <= bytes.size();) {
    const size_t size = big_endian(bytes.substr(at, 4));
    if (bytes.substr(at + 4, 4) == type) return bytes.substr(at + 8, size);
    at += size + 12;
  }
  return std::nullopt;
}

struct Container {
  std::string_view exif;
  bool complete = false;
};

Container scan_jpeg(std::string_view bytes) {
  constexpr std::string_view kExif = "Exif\0\0"sv;
  Container found;
  size_t at = 2;
  while (at + 4 <= bytes.size() && bytes[at] == '\xFF' && bytes[at + 1] != '\xDA') {
    if (bytes[at + 1] == '\xFF') {  // padding
      ++at;
      continue;
    }
    const size_t size = big_endian(bytes.substr(at + 2, 2));
    const std::string_view segment = slice(bytes.substr(at + 2, size), 2, size);
    if (bytes[at + 1] == '\xE1' && segment.starts_with(kExif) && found.exif.empty()) {
      found.exif = segment.substr(kExif.size());
    }
    at += size + 2;
  }
  // stb_image may fill in what a cut-off file lacks. The search starts past any thumbnail.
  found.complete = bytes.find("\xFF\xD9", at) != std::string_view::npos;
  return found;
}

Container scan_png(std::string_view bytes) {
  return {png_chunk(bytes, "eXIf").value_or(""), png_chunk(bytes, "IEND").has_value()};
}

// EXIF data is a TIFF file, whose first directory has the tag.
Orientation exif_orientation(std::string_view tiff) {
  constexpr size_t kTag = 0x112, kEntrySize = 12;
  constexpr std::array<Orientation, 8> kByValue = {{{false, false, false},
                                                    {false, true, false},
                                                    {false, true, true},
                                                    {false, false, true},
                                                    {true, false, false},
                                                    {true, true, false},
                                                    {true, true, true},
                                                    {true, false, true}}};
  const auto number = [&](size_t offset, size_t size) {
    const std::string_view bytes = slice(tiff, offset, size);
    return tiff.starts_with("II") ? little_endian(bytes) : big_endian(bytes);
  };
  const size_t directory = number(4, 4);
  for (size_t index = 0; index < number(directory, 2); ++index) {
    const size_t entry = directory + 2 + index * kEntrySize;
    const size_t value = number(entry + 8, 2);
    if (number(entry, 2) == kTag && value >= 1 && value <= kByValue.size())
      return kByValue[value - 1];
  }
  return {};
}

void decode_into(std::string_view bytes, const std::filesystem::path& path, FrameShape shape,
                 int64_t max_pixels, std::span<float> frame) {
  const Container container = bytes.starts_with(kPngMagic) ? scan_png(bytes) : scan_jpeg(bytes);
  if (!container.complete) refuse(path, "is cut off: the image has no end; copy it again");

  const auto* data = reinterpret_cast<const stbi_uc*>(bytes.data());
  const auto size =
      static_cast<int>(std::min<size_t>(bytes.size(), std::numeric_limits<int>::max()));
  const auto fail = [&] {
    const char* reason = stbi_failure_reason();
    refuse(path, fmt::format("is a damaged, oversized or unsupported image ({})",
                             printable(reason != nullptr ? reason : "no reason given")));
  };
  FrameShape stored;
  if (stbi_info_from_memory(data, size, &stored.width, &stored.height, &stored.channels) == 0)
    fail();
  if (int64_t{stored.width} * stored.height > max_pixels) {
    refuse(path, fmt::format("is {}x{}; the limit is {} pixels", stored.width, stored.height,
                             max_pixels));
  }
  // Always with alpha: a PNG's transparent colour adds a channel that stb_image does not report.
  stored.channels = stored.channels < 3 ? 2 : 4;
  const bool deep = stbi_is_16_bit_from_memory(data, size) != 0;
  const auto decode = [&](auto load) -> void* {
    int in_file = 0;
    return load(data, size, &stored.width, &stored.height, &in_file, stored.channels);
  };
  const std::unique_ptr<void, void (*)(void*)> pixels(
      deep ? decode(stbi_load_16_from_memory) : decode(stbi_load_from_memory), stbi_image_free);
  if (!pixels) fail();

  const size_t stride = stored.size() / static_cast<size_t>(stored.height) * (deep ? 2 : 1);
  fit_picture(picture_of(pixels.get(), stride, deep, stored, exif_orientation(container.exif)),
              shape, frame);
}

}  // namespace

bool is_still_image(std::string_view file_bytes) {
  return file_bytes.starts_with(kJpegMagic) ||
         (file_bytes.starts_with(kPngMagic) && !png_chunk(file_bytes, "acTL"));
}

void read_image(const std::filesystem::path& path, FrameShape shape, std::span<float> frame) {
  decode_into(MappedFile(path).bytes(), path, shape, kMaxPicturePixels, frame);
}

std::vector<float> decode_image(std::string_view bytes, const std::filesystem::path& source,
                                FrameShape shape, int64_t max_pixels) {
  if (!is_still_image(bytes)) refuse(source, "is not a still picture in PNG or JPEG");
  if (shape.channels > kMaxColourChannels) {
    refuse(source, fmt::format("a picture cannot fill this model's {} channels", shape.channels));
  }
  std::vector<float> frame(shape.size());
  decode_into(bytes, source, shape, max_pixels, frame);
  return frame;
}

}  // namespace worldgen::io
