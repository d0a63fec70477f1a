#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct zip;
struct zip_file;

namespace worldgen::io {

// Everything here throws InputError.
class ZipArchive {
 public:
  // One member, read from its start to its end. It keeps the archive open.
  class Stream {
   public:
    Stream(const ZipArchive& archive, std::string name);

    size_t size() const { return size_; }
    size_t position() const { return position_; }
    // The read that reaches the end checks the CRC.
    void read(std::span<char> bytes);
    void skip(size_t count);

   private:
    [[noreturn]] void fail(std::string_view reason) const;

    std::filesystem::path path_;
    std::string name_;
    std::shared_ptr<zip_file> member_;
    size_t size_ = 0, position_ = 0;
    bool has_crc_ = false;  // PyTorch can be told to leave it at 0
  };

  explicit ZipArchive(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }

  std::vector<std::string> names() const;
  // The shortest name that ends so.
  std::optional<std::string> find_by_suffix(std::string_view suffix) const;
  std::optional<size_t> size_of(const std::string& name) const;  // nothing if it is absent
  // Checks the CRC. The caller first checks that the size is acceptable.
  std::string read(const std::string& name) const;
  // Where a member's bytes start in the file, if it is not empty and they lie there as they are.
  std::optional<size_t> offset_of(const std::string& name) const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<zip> archive_;
  std::FILE* file_ = nullptr;  // the archive owns it
};

}  // namespace worldgen::io
