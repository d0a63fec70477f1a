#include "io/output/byte_stream.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <span>
#include <stdexcept>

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

}  // namespace

ByteStream::ByteStream(AtomicFile* file, Mode mode)
    : file_(file),
      context_(libav::callback_io(this, mode == Mode::kWrite, read, write,
                                  file == nullptr ? nullptr : seek)) {}

void ByteStream::rethrow_failure() const {
  if (failure_) std::rethrow_exception(failure_);
}

int ByteStream::read(void* self, uint8_t* data, int size) {
  ByteStream& stream = *static_cast<ByteStream*>(self);
  try {
    const size_t count = stream.file_->read_at(
        stream.position_, std::as_writable_bytes(std::span(data, static_cast<size_t>(size))));
    stream.position_ += count;
    return count == 0 ? AVERROR_EOF : static_cast<int>(count);
  } catch (...) {
    stream.failure_ = std::current_exception();
    return AVERROR(EIO);
  }
}

int ByteStream::write(void* self, WrittenBytes data, int size) {
  ByteStream& stream = *static_cast<ByteStream*>(self);
  const auto bytes = std::as_bytes(std::span(data, static_cast<size_t>(size)));
  try {
    if (stream.file_ == nullptr) {
      write_standard_output(bytes);
    } else {
      stream.file_->write_at(stream.position_, bytes);
    }
    stream.position_ += bytes.size();
    return size;
  } catch (...) {
    stream.failure_ = std::current_exception();
    return AVERROR(EIO);
  }
}

int64_t ByteStream::seek(void* self, int64_t offset, int whence) {
  ByteStream& stream = *static_cast<ByteStream*>(self);
  if (whence == AVSEEK_SIZE) return static_cast<int64_t>(stream.file_->size());
  if (whence != SEEK_SET) return AVERROR(EINVAL);  // libav resolves the other kinds itself
  stream.position_ = static_cast<uint64_t>(offset);
  return offset;
}

}  // namespace worldgen::io
