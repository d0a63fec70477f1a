extern "C" {
#include <libavutil/avstring.h>
#include <libavutil/pixdesc.h>
}
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>
#include <vector>

#include "io/base/file.h"
#include "io/base/limits.h"
#include "io/media/container.h"
#include "io/media/libav.h"
#include "io/media/picture_source.h"

namespace worldgen::io {
namespace {

using libav::allocated;
using libav::Owned;

constexpr std::string_view kCutOff = "is cut off: it has no end; copy it again";

// Self-contained formats only: playlists and concat lists name other resources.
constexpr const char* kFormats =
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,ivf,ogg,asf,nut,gif,apng,yuv4mpegpipe,h264,hevc,"
    "webp_pipe,bmp_pipe,tiff_pipe,ppm_pipe,pgm_pipe";

int open_nothing(AVFormatContext*, AVIOContext**, const char*, int, AVDictionary**) {
  return AVERROR(EPERM);
}

// Some demuxers only log that a file ended too soon. For those of ours, this sets `*opaque`.
void note_early_end(void* context, int level, const char* text, va_list values) {
  const auto* format = static_cast<const AVFormatContext*>(context);
  if (format == nullptr || format->av_class != avformat_get_class() ||
      format->io_open != open_nothing) {
    return av_log_default_callback(context, level, text, values);
  }
  if (level <= AV_LOG_ERROR && format->pb->eof_reached != 0)
    *static_cast<bool*>(format->opaque) = true;
}

const uint8_t* display_matrix(const AVStream& stream, const AVFrame& frame) {
  if (const auto* own = av_frame_get_side_data(&frame, AV_FRAME_DATA_DISPLAYMATRIX))
    return own->data;
#if LIBAVCODEC_VERSION_INT >= AV_VERSION_INT(60, 31, 102)
  const AVPacketSideData* side =
      av_packet_side_data_get(stream.codecpar->coded_side_data, stream.codecpar->nb_coded_side_data,
                              AV_PKT_DATA_DISPLAYMATRIX);
  return side != nullptr ? side->data : nullptr;
#else
  return av_stream_get_side_data(&stream, AV_PKT_DATA_DISPLAYMATRIX, nullptr);
#endif
}

const AVIndexEntry* last_index_entry(AVStream* stream) {
#if LIBAVFORMAT_VERSION_MAJOR >= 59
  return avformat_index_get_entry(stream, avformat_index_get_entries_count(stream) - 1);
#else
  return stream->nb_index_entries > 0 ? &stream->index_entries[stream->nb_index_entries - 1]
                                      : nullptr;
#endif
}

// The matrix shows (x, y) at (m₀x + m₃y, m₁x + m₄y). Other angles go to the nearest right angle.
Orientation orientation_of(const uint8_t* matrix) {
  if (matrix == nullptr) return {};
  std::array<int32_t, 5> m{};
  std::memcpy(m.data(), matrix, sizeof m);
  if (std::abs(int64_t{m[1]}) > std::abs(int64_t{m[0]})) return {true, m[3] < 0, m[1] < 0};
  return {false, m[0] < 0, m[4] < 0};
}

// H.264 needs even sizes, so an enlarged frame with an odd side was given one more row or column.
FrameShape without_padding(FrameShape stored, FrameShape target) {
  const auto even = [](int size) { return size + size % 2; };
  for (const int scale : {stored.width / target.width, stored.height / target.height}) {
    const FrameShape enlarged = {target.height * scale, target.width * scale, stored.channels};
    if (even(enlarged.height) == stored.height && even(enlarged.width) == stored.width)
      return enlarged;
  }
  return stored;
}

class VideoSource final : public PictureSource {
 public:
  VideoSource(const std::filesystem::path& path, FrameShape shape, const Warn& warn,
              std::optional<Orientation> orientation)
      : path_(path), shape_(shape), warn_(warn), orientation_(orientation) {
    av_log_set_level(AV_LOG_QUIET);
    av_log_set_callback(note_early_end);
    open_container();
    open_decoder();
  }

  std::optional<TimedPicture> next() override {
    int status = 0;
    while ((status = avcodec_receive_frame(decoder_.get(), decoded_.get())) == AVERROR(EAGAIN)) {
      feed_decoder();
    }
    if (status == AVERROR_EOF) return std::nullopt;
    check(decoded_->decode_error_flags != 0 ? AVERROR_INVALIDDATA : status);
    if (frames_++ == 0) warn_if_hdr(decoded_->color_trc, warn_);
    return timed(to_rgba());
  }

 private:
  void check(int status) const {
    if (status >= 0) return;
    const std::string reason = libav::error_text(status);
    if (frames_ > 0 && status != AVERROR_PATCHWELCOME) {
      refuse(path_, fmt::format("is damaged or cut off after {} frames ({})", frames_, reason));
    }
    refuse(path_,
           fmt::format("cannot be decoded ({}): it is of a kind that this build does not read{}",
                       reason, status == AVERROR_PATCHWELCOME ? "" : ", or is cut off or damaged"));
  }

  TimedPicture timed(SourcePicture picture) const {
    const int64_t start = decoded_->best_effort_timestamp;
    // libav makes up a rate for stills and bare streams.
    if (start == AV_NOPTS_VALUE || (format_->iformat->flags & AVFMT_NOTIMESTAMPS) != 0 ||
        std::string_view(format_->iformat->name).ends_with("_pipe")) {
      return {std::move(picture)};
    }
#if LIBAVUTIL_VERSION_MAJOR >= 58
    const int64_t duration = decoded_->duration;
#else
    const int64_t duration = decoded_->pkt_duration;
#endif
    const double unit = av_q2d(stream_->time_base);
    return {std::move(picture), static_cast<double>(start) * unit,
            static_cast<double>(duration) * unit};
  }

  // libav's own decoders of VP8 and VP9 drop the alpha plane.
  const AVCodec* find_decoder(AVCodecID id) const {
    const AVDictionaryEntry* alpha = av_dict_get(stream_->metadata, "alpha_mode", nullptr, 0);
    if (alpha != nullptr && std::string_view(alpha->value) == "1" &&
        (id == AV_CODEC_ID_VP8 || id == AV_CODEC_ID_VP9)) {
      const AVCodec* codec =
          avcodec_find_decoder_by_name(id == AV_CODEC_ID_VP8 ? "libvpx" : "libvpx-vp9");
      if (codec != nullptr) return codec;
      warn_("its transparency is ignored, as this build has no libvpx decoder");
    }
    return avcodec_find_decoder(id);
  }

  void open_container() {
    AVIOContext* file = nullptr;  // after "file:", no character of a name is special
    check(avio_open(&file, ("file:" + path_.string()).c_str(), AVIO_FLAG_READ));
    file_.reset(file);
    decltype(AVFormatContext::iformat) kind = nullptr;  // const from FFmpeg 5 on
    if (av_probe_input_buffer2(file, &kind, "", nullptr, 0, 0) < 0 ||
        av_match_list(kind->name, kFormats, ',') <= 0) {
      refuse(path_, "is not an image, a video or a .npy file that worldgen reads");
    }
    if (ends_early(MappedFile(path_).bytes())) refuse(path_, kCutOff);
    AVFormatContext* format = allocated(avformat_alloc_context());
    format->pb = file;
    format->io_open = open_nothing;
    format->opaque = &logged_early_end_;
    format->protocol_whitelist = allocated(av_strdup("none"));
    check(avformat_open_input(&format, "", kind, nullptr));  // frees it on failure
    format_.reset(format);

    // Finding the streams decodes a little, so the limit must hold here too.
    for (const AVStream* stream : std::span(format->streams, format->nb_streams)) {
      check_picture_size(path_, stream->codecpar->width, stream->codecpar->height);
    }
    std::vector<AVDictionary*> options(format->nb_streams);
    for (AVDictionary*& entry : options)
      av_dict_set_int(&entry, "max_pixels", kMaxPicturePixels, 0);
    const int status = avformat_find_stream_info(format, options.data());
    for (AVDictionary*& entry : options) av_dict_free(&entry);
    check(status);
  }

  void open_decoder() {
    const int index = av_find_best_stream(format_.get(), AVMEDIA_TYPE_VIDEO, -1, -1, nullptr, 0);
    if (index < 0) refuse(path_, "has no video stream");
    stream_ = format_->streams[index];
    const AVCodecParameters& stored = *stream_->codecpar;
    check_picture_size(path_, stored.width, stored.height);
    const AVCodec* codec = find_decoder(stored.codec_id);
    if (codec == nullptr) {
      refuse(path_, fmt::format("this build has no decoder for {}; convert the video to H.264",
                                avcodec_get_name(stored.codec_id)));
    }
    decoder_.reset(allocated(avcodec_alloc_context3(codec)));
    check(avcodec_parameters_to_context(decoder_.get(), &stored));
    decoder_->max_pixels = kMaxPicturePixels;
    check(avcodec_open2(decoder_.get(), codec, nullptr));
  }

  void feed_decoder() {
    do {
      av_packet_unref(packet_.get());
      const int status = av_read_frame(format_.get(), packet_.get());
      if (status == AVERROR_EOF) {
        if (ended_early()) refuse(path_, kCutOff);
        return check(avcodec_send_packet(decoder_.get(), nullptr));
      }
      check(status);
      bytes_read_ = packet_->pos + packet_->size;
    } while (packet_->stream_index != stream_->index);
    check((packet_->flags & AV_PKT_FLAG_CORRUPT) != 0
              ? AVERROR_INVALIDDATA
              : avcodec_send_packet(decoder_.get(), packet_.get()));
  }

  // Whether the file stopped short of what its header, its index or its last frame announced.
  bool ended_early() const {
    const int64_t size = avio_size(file_.get());
    const AVIndexEntry* last = last_index_entry(stream_);
    const bool declares_length = format_->duration_estimation_method == AVFMT_DURATION_FROM_STREAM;
    // libav drops a Y4M frame that is incomplete.
    if (av_match_name("yuv4mpegpipe", format_->iformat->name) != 0) {
      return slice(MappedFile(path_).bytes(), static_cast<size_t>(bytes_read_), 1) == "F";
    }
    return (declares_length && logged_early_end_) ||
           (last != nullptr && last->pos + last->size > size);
  }

  // At its own size. Chroma is repeated, not interpolated, which keeps enlarged pixels apart.
  SourcePicture to_rgba() {
    const AVFrame& in = *decoded_;
    const auto stored_format = static_cast<AVPixelFormat>(in.format);
    const AVPixFmtDescriptor& layout = *av_pix_fmt_desc_get(stored_format);
    const bool deep = layout.comp[0].depth > 8;
    const AVPixelFormat format = deep ? AV_PIX_FMT_RGBA64 : AV_PIX_FMT_RGBA;
    converter_.reset(sws_getCachedContext(
        converter_.release(), in.width, in.height, stored_format, in.width, in.height, format,
        SWS_POINT | SWS_FULL_CHR_H_INT | SWS_ACCURATE_RND | SWS_BITEXACT, nullptr, nullptr,
        nullptr));
    if (!converter_) refuse(path_, fmt::format("has the unsupported pixel format {}", layout.name));
    if ((layout.flags & AV_PIX_FMT_FLAG_RGB) == 0 && layout.nb_components >= 3) {
      const int* matrix = sws_getCoefficients(in.colorspace);  // BT.601 if untagged
      sws_setColorspaceDetails(converter_.get(), matrix, in.color_range == AVCOL_RANGE_JPEG ? 1 : 0,
                               matrix, 1, 0, 1 << 16, 1 << 16);
    }
    av_frame_unref(rgba_.get());
    std::tie(rgba_->format, rgba_->width, rgba_->height) = std::tuple(format, in.width, in.height);
    check(av_frame_get_buffer(rgba_.get(), 0));
    check(sws_scale(converter_.get(), in.data, in.linesize, 0, in.height, rgba_->data,
                    rgba_->linesize));
    SourcePicture picture =
        picture_of(rgba_->data[0], static_cast<size_t>(rgba_->linesize[0]), deep ? 16 : 8,
                   without_padding({in.height, in.width, 4}, shape_),
                   orientation_.value_or(orientation_of(display_matrix(*stream_, in))));
    const AVRational pixel = av_guess_sample_aspect_ratio(format_.get(), stream_, decoded_.get());
    if (pixel.num > 0) picture.pixel_aspect = av_q2d(pixel);
    return picture;
  }

  std::filesystem::path path_;
  FrameShape shape_;
  Warn warn_;
  std::optional<Orientation> orientation_;
  bool logged_early_end_ = false;
  std::unique_ptr<AVIOContext, int (*)(AVIOContext*)> file_{nullptr, avio_close};
  Owned<AVFormatContext> format_;
  AVStream* stream_ = nullptr;
  Owned<AVCodecContext> decoder_;
  Owned<SwsContext> converter_;
  Owned<AVPacket> packet_{allocated(av_packet_alloc())};
  Owned<AVFrame> decoded_{allocated(av_frame_alloc())};
  Owned<AVFrame> rgba_{allocated(av_frame_alloc())};
  int64_t frames_ = 0;
  int64_t bytes_read_ = 0;  // up to the end of the last packet
};

}  // namespace

Source open_video(const std::filesystem::path& path, FrameShape shape, const Warn& warn,
                  std::optional<Orientation> orientation) {
  return std::make_unique<VideoSource>(path, shape, warn, orientation);
}

}  // namespace worldgen::io
