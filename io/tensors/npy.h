#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/base/tensor.h"

namespace worldgen::io {

class MappedFile;

// What a .npy file's header says: an array of numbers, in either byte order and C or Fortran order.
class NpyLayout {
 public:
  // `start` is the first bytes of `file_size`. Throws InputError, also if that is too few.
  NpyLayout(std::string_view start, size_t file_size, const std::filesystem::path& path);

  const Shape& shape() const { return shape_; }
  size_t size() const { return static_cast<size_t>(element_count(shape_)); }
  bool is_floating() const { return kind_ == 'f'; }
  std::string type_name() const;  // as NumPy says it: "float32", "uint8"

 protected:
  void convert(std::string_view items, std::span<float> out) const;

  size_t data_offset_ = 0;
  size_t item_size_ = 0;
  bool fortran_order_ = false;

 private:
  void parse_header(const std::filesystem::path& path, std::string header);
  float convert(uint64_t bits) const;

  Shape shape_;
  char kind_ = 'f';  // NumPy's letter: f, i, u or b
  bool big_endian_ = false;
};

// It is read in pieces, in C order, and memory does not grow with the amount read. Any thread may
// read.
class NpyFile : public NpyLayout {
 public:
  // Throws InputError.
  explicit NpyFile(const std::filesystem::path& path);

  // Converts the elements [first, first + out.size()).
  void read(size_t first, std::span<float> out) const;

 private:
  NpyFile(const std::filesystem::path& path, std::shared_ptr<const MappedFile> file);
  size_t stored_index(size_t index) const;

  std::shared_ptr<const MappedFile> file_;
};

constexpr std::string_view kNpyMagic = "\x93NUMPY";

// All that precedes the data of a float32 array. Its length does not depend on shape[0], so a
// writer that stops early can put the right one in its place.
std::string npy_header(const Shape& shape);

}  // namespace worldgen::io
