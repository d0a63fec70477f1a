#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <stdexcept>

#include "io/output/encoder.h"

namespace worldgen::io {
namespace {

void write_standard_output(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(STDOUT_FILENO, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes = bytes.subspan(static_cast<size_t>(count));
    } else if (errno == EAGAIN) {  // the parent made the pipe non-blocking
      pollfd writable{STDOUT_FILENO, POLLOUT, 0};
      ::poll(&writable, 1, -1);
    } else if (errno == EPIPE) {
      throw std::runtime_error("standard output: the reader closed the pipe before the last frame");
    } else if (errno != EINTR) {
      throw_file_error("standard output", "write");
    }
  }
}

// Gives libav a file that we opened, so that it never sees a name to take for a protocol.
struct ByteStream {
  AtomicFile* file;             // null for standard output
  std::exception_ptr& failure;  // exceptions cannot cross libav, so they wait here
  bool writing;
  uint64_t position = 0;
  // libav's write callback takes const bytes from version 61 on.
  libav::Owned<AVIOContext> context = libav::callback_io(
      this, writing, transfer,
      [](void* self, auto* data, int size) {
        return transfer(self, const_cast<uint8_t*>(data), size);
      },
      file == nullptr ? nullptr : seek);

  static int transfer(void* self, uint8_t* data, int size) {
    ByteStream& stream = *static_cast<ByteStream*>(self);
    auto bytes = std::as_writable_bytes(std::span(data, static_cast<size_t>(size)));
    try {
      if (stream.file == nullptr) {
        write_standard_output(bytes);
      } else if (stream.writing) {
        stream.file->write_at(stream.position, bytes);
      } else {
        bytes = bytes.first(stream.file->read_at(stream.position, bytes));
      }
    } catch (...) {
      stream.failure = std::current_exception();
      return AVERROR(EIO);
    }
    stream.position += bytes.size();
    return bytes.empty() ? AVERROR_EOF : static_cast<int>(bytes.size());
  }

  static int64_t seek(void* self, int64_t offset, int whence) {
    ByteStream& stream = *static_cast<ByteStream*>(self);
    if (whence == AVSEEK_SIZE) return static_cast<int64_t>(stream.file->size());
    if (whence != SEEK_SET) return AVERROR(EINVAL);  // libav resolves the other kinds itself
    stream.position = static_cast<uint64_t>(offset);
    return offset;
  }
};

class VideoSink : public Sink {
 public:
  explicit VideoSink(const OutputSpec& spec)
      : path_(spec.path),
        format_(format_of(spec.path)),
        file_(format_ == Format::kY4m ? nullptr : std::make_unique<AtomicFile>(spec.path)),
        encoder_(spec, (muxer_of(format_)->flags & AVFMT_GLOBALHEADER) != 0) {
    AVFormatContext* muxer = nullptr;
    check(avformat_alloc_output_context2(&muxer, nullptr, muxer_of(format_)->name, nullptr));
    muxer_.reset(muxer);
    muxer->pb = writer_.context.get();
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
    muxer_->opaque = reader_.context.get();
    muxer_->io_open = [](AVFormatContext* muxer, AVIOContext** opened, const char* /*url*/,
                         int /*flags*/, AVDictionary** /*options*/) {
      *opened = static_cast<AVIOContext*>(muxer->opaque);
      return 0;
    };
#if LIBAVFORMAT_VERSION_MAJOR >= 59
    muxer_->io_close2 = [](AVFormatContext* /*muxer*/, AVIOContext* /*opened*/) { return 0; };
#else
    muxer_->io_close = [](AVFormatContext* /*muxer*/, AVIOContext* /*opened*/) {};
#endif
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
    if (failure_) std::rethrow_exception(failure_);
    if (status >= 0) return;
    throw std::runtime_error(path_.string() + ": cannot write: " + libav::error_text(status));
  }

  std::filesystem::path path_;
  Format format_;
  std::unique_ptr<AtomicFile> file_;  // null for standard output
  std::exception_ptr failure_;
  ByteStream writer_{file_.get(), failure_, true}, reader_{file_.get(), failure_, false};
  Encoder encoder_;
  libav::Owned<AVFormatContext> muxer_;
  AVStream* stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Sink> make_video_sink(const OutputSpec& spec) {
  return std::make_unique<VideoSink>(spec);
}

}  // namespace worldgen::io
