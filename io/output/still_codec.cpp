#include "io/output/still_codec.h"

#include <fmt/format.h>
#include <stb_image.h>
#include <turbojpeg.h>

#include <new>
#include <stdexcept>

#include "io/output/encoder.h"

namespace worldgen::io {

StillEncoder::StillEncoder(FrameShape shape, std::optional<int> jpeg_quality)
    : shape_(shape), jpeg_quality_(jpeg_quality) {
  if (!jpeg_quality) {
    png_ = std::make_unique<Encoder>(OutputSpec{"picture.png", shape, 1, {}}, false);
    return;
  }
  if (shape.channels != 3) throw std::logic_error("JPEG needs three channels");
  jpeg_.reset(tjInitCompress(), tjDestroy);
  if (!jpeg_) throw std::bad_alloc();
  jpeg_buffer_.resize(tjBufSize(shape.width, shape.height, TJSAMP_420));
}

StillEncoder::~StillEncoder() = default;

std::string StillEncoder::encode(std::span<const uint8_t> pixels) {
  if (png_) {
    std::string file;
    png_->encode(
        pixels, [&file](AVPacket& packet) { file.assign(packet.data, packet.data + packet.size); });
    return file;
  }
  unsigned char* buffer = jpeg_buffer_.data();
  unsigned long size = jpeg_buffer_.size();
  if (tjCompress2(jpeg_.get(), pixels.data(), shape_.width, 0, shape_.height, TJPF_RGB, &buffer,
                  &size, TJSAMP_420, *jpeg_quality_, TJFLAG_NOREALLOC) != 0) {
    throw std::runtime_error(fmt::format("cannot encode JPEG: {}", tjGetErrorStr2(jpeg_.get())));
  }
  return {buffer, buffer + size};
}

std::vector<uint8_t> decode_still(std::string_view file, FrameShape shape) {
  FrameShape stored;
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_memory(reinterpret_cast<const stbi_uc*>(file.data()),
                            static_cast<int>(file.size()), &stored.width, &stored.height,
                            &stored.channels, shape.channels),
      stbi_image_free);
  if (!pixels || stored != shape) throw std::runtime_error("a recorded picture is damaged");
  return {pixels.get(), pixels.get() + shape.size()};
}

}  // namespace worldgen::io
