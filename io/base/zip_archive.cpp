#include "io/base/zip_archive.h"

#include <fmt/format.h>
#include <zip.h>

#include <algorithm>

#include "io/base/file.h"
#include "io/base/text.h"

namespace worldgen::io {

ZipArchive::ZipArchive(std::filesystem::path path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "rbe")) {
  if (file_ == nullptr) refuse(path_, "cannot be read");
  zip_source_t* source = zip_source_filep_create(file_, 0, -1, nullptr);
  zip* archive = source == nullptr ? nullptr : zip_open_from_source(source, ZIP_RDONLY, nullptr);
  if (archive == nullptr) {
    zip_source_free(source);
    refuse(path_,
           "is cut off or damaged: its zip directory cannot be read; download or copy it again");
  }
  archive_.reset(archive, zip_discard);
}

std::vector<std::string> ZipArchive::names() const {
  std::vector<std::string> names;
  const auto count = static_cast<zip_uint64_t>(zip_get_num_entries(archive_.get(), 0));
  for (zip_uint64_t index = 0; index < count; ++index) {
    if (const char* name = zip_get_name(archive_.get(), index, 0)) names.emplace_back(name);
  }
  return names;
}

std::optional<std::string> ZipArchive::find_by_suffix(std::string_view suffix) const {
  std::optional<std::string> found;
  for (const std::string& name : names()) {
    if (name.ends_with(suffix) && (!found || name.size() < found->size())) found = name;
  }
  return found;
}

std::optional<size_t> ZipArchive::size_of(const std::string& name) const {
  zip_stat_t status;
  if (zip_stat(archive_.get(), name.c_str(), 0, &status) != 0) return std::nullopt;
  return status.size;
}

std::string ZipArchive::read(const std::string& name) const {
  Stream member(*this, name);
  std::string bytes(member.size(), '\0');
  member.read(bytes);
  return bytes;
}

ZipArchive::Stream::Stream(const ZipArchive& archive, std::string name)
    : path_(archive.path_), name_(std::move(name)) {
  zip_stat_t status;
  if (zip_stat(archive.archive_.get(), name_.c_str(), 0, &status) != 0) fail("it is missing");
  zip_file_t* member = zip_fopen_index(archive.archive_.get(), status.index, 0);
  if (member == nullptr) fail(zip_strerror(archive.archive_.get()));
  member_.reset(member, [kept = archive.archive_](zip_file_t* file) { zip_fclose(file); });
  size_ = status.size;
  has_crc_ = status.crc != 0;
}

void ZipArchive::Stream::read(std::span<char> bytes) {
  if (zip_fread(member_.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) {
    fail("it cannot be read in full");
  }
  position_ += bytes.size();
  // libzip checks the CRC on reading past the end.
  char beyond = 0;
  if (position_ == size_ && has_crc_ && zip_fread(member_.get(), &beyond, 1) != 0) {
    fail("wrong checksum");
  }
}

void ZipArchive::Stream::skip(size_t count) {
  std::string piece;
  for (; count > 0; count -= piece.size()) {
    piece.resize(std::min<size_t>(count, 1 << 16));
    read(piece);
  }
}

void ZipArchive::Stream::fail(std::string_view reason) const {
  refuse(path_,
         fmt::format("is damaged at {} ({}); download or copy it again", quote(name_), reason));
}

// libzip does not tell, but its file is one byte further on once it has read the first.
std::optional<size_t> ZipArchive::offset_of(const std::string& name) const {
  zip_stat_t status;
  if (zip_stat(archive_.get(), name.c_str(), 0, &status) != 0 ||
      status.comp_method != ZIP_CM_STORE || status.encryption_method != ZIP_EM_NONE ||
      status.comp_size != status.size) {
    return std::nullopt;
  }
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(
      zip_fopen_index(archive_.get(), status.index, 0), zip_fclose);
  char first = 0;
  if (!member || zip_fread(member.get(), &first, 1) != 1) return std::nullopt;
  return static_cast<size_t>(ftello(file_)) - 1;
}

}  // namespace worldgen::io
