#include <optional>

#include "io/output/byte_stream.h"
#include "io/output/encoder.h"
#include "io/output/sinks.h"

namespace worldgen::io {
namespace {

class VideoSink : public Sink {
 public:
  explicit VideoSink(const OutputSpec& spec)
      : path_(spec.path),
        format_(format_of(spec.path)),
        file_(format_ == Format::kY4m ? nullptr : std::make_unique<AtomicFile>(spec.path)),
        writer_(file_.get(), ByteStream::Mode::kWrite),
        encoder_(spec, (muxer_of(format_)->flags & AVFMT_GLOBALHEADER) != 0) {
    AVFormatContext* muxer = nullptr;
    check(avformat_alloc_output_context2(&muxer, muxer_of(format_), nullptr, nullptr));
    muxer_.reset(muxer);
    muxer->pb = writer_.context();
    muxer->flags |= AVFMT_FLAG_CUSTOM_IO | AVFMT_FLAG_BITEXACT;
    if (!file_) muxer->flush_packets = 1;
    if (format_ == Format::kMp4) allow_reading_back();
    add_stream();

    AVDictionary* options = nullptr;
    if (format_ == Format::kMp4) av_dict_set(&options, "movflags", "+faststart+write_colr", 0);
    const int status = avformat_write_header(muxer, &options);
    av_dict_free(&options);
    check(status);
  }

  void write(const FrameView& frame) override {
    encoder_.encode(frame.pixels, [this](AVPacket& packet) { mux(packet); });
  }

  void finish() override {
    encoder_.flush([this](AVPacket& packet) { mux(packet); });
    check(av_write_trailer(muxer_.get()));
    if (file_) file_->sync();
  }

  void publish(Ending ending) override {
    if (file_) file_->commit(ending);
  }

 private:
  // To move the index to the front, the MP4 muxer opens its own output again.
  void allow_reading_back() {
    muxer_->opaque = reader_.emplace(file_.get(), ByteStream::Mode::kRead).context();
    muxer_->io_open = [](AVFormatContext* muxer, AVIOContext** opened, const char* /*url*/,
                         int /*flags*/, AVDictionary** /*options*/) {
      *opened = static_cast<AVIOContext*>(muxer->opaque);
      return 0;
    };
    muxer_->io_close2 = [](AVFormatContext* /*muxer*/, AVIOContext* /*opened*/) { return 0; };
  }

  void add_stream() {
    stream_ = libav::allocated(avformat_new_stream(muxer_.get(), nullptr));
    check(avcodec_parameters_from_context(stream_->codecpar, &encoder_.context()));
    stream_->time_base = encoder_.context().time_base;
    stream_->avg_frame_rate = encoder_.context().framerate;
  }

  void mux(AVPacket& packet) {
    av_packet_rescale_ts(&packet, encoder_.context().time_base, stream_->time_base);
    check(av_write_frame(muxer_.get(), &packet));
  }

  void check(int status) const {
    writer_.rethrow_failure();
    if (reader_) reader_->rethrow_failure();
    check_libav(status, path_, "write");
  }

  std::filesystem::path path_;
  Format format_;
  std::unique_ptr<AtomicFile> file_;  // null for standard output
  ByteStream writer_;
  std::optional<ByteStream> reader_;
  Encoder encoder_;
  libav::Owned<AVFormatContext> muxer_;
  AVStream* stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Sink> make_video_sink(const OutputSpec& spec) {
  return std::make_unique<VideoSink>(spec);
}

}  // namespace worldgen::io
