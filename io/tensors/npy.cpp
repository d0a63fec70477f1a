#include "io/tensors/npy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <stdexcept>

#include "core/base/error.h"
#include "io/base/document.h"
#include "io/base/file.h"
#include "io/base/limits.h"
#include "io/base/text.h"

namespace worldgen::io {

NpyLayout::NpyLayout(std::string_view start, size_t file_size, const std::filesystem::path& path) {
  if (start.starts_with("PK"))
    refuse(path, "is a zip or .npz archive; save one array with np.save");
  if (!start.starts_with(kNpyMagic)) refuse(path, "is not a .npy file; write one with np.save");
  if (start.size() < 12) refuse_as_cut_off(path, start.size(), 12);
  const int version = static_cast<unsigned char>(start[6]);
  if (version < 1 || version > 3) {
    refuse(path, fmt::format("has .npy version {}; versions 1 to 3 are supported", version));
  }
  const size_t header_offset = version == 1 ? 10 : 12;
  const size_t header_size = little_endian(start.substr(8, header_offset - 8));
  if (header_size > kMaxNpyHeaderBytes) {
    refuse(path, fmt::format("has a header past the limit of {} bytes", kMaxNpyHeaderBytes));
  }
  data_offset_ = header_offset + header_size;
  if (start.size() < data_offset_) refuse_as_cut_off(path, start.size(), data_offset_);
  parse_header(path, std::string(start.substr(header_offset, header_size)));

  const auto data_size = checked_byte_count(shape_, item_size_);
  if (!data_size || shape_.size() > kMaxTensorRank) refuse(path, "has an impossible shape");
  const size_t end = data_offset_ + *data_size;
  if (file_size < end) refuse_as_cut_off(path, file_size, end);
}

void NpyLayout::parse_header(const std::filesystem::path& path, std::string header) {
  // With lists for its tuples, Python's literal is YAML.
  std::ranges::replace(header, '(', '[');
  std::ranges::replace(header, ')', ']');
  std::string type;
  try {
    const Node fields = parse_yaml(header, "");
    type = fields.at("descr").is_list() ? "records" : fields.at("descr").text();
    fortran_order_ = fields.at("fortran_order").boolean();
    for (const Node& extent : fields.at("shape").items()) {
      shape_.push_back(extent.integer(0, std::numeric_limits<int64_t>::max()));
    }
  } catch (const InputError&) {
    refuse(path, "has a damaged .npy header: " + quote(trim(header)));
  }
  constexpr std::string_view kTypes[] = {"f2", "f4", "f8", "i1", "i2", "i4",
                                         "i8", "u1", "u2", "u4", "u8", "b1"};
  if (type.size() != 3 || std::ranges::count(kTypes, type.substr(1)) == 0) {
    refuse(path, fmt::format("holds values of type {}; expected plain numbers", quote(type)));
  }
  big_endian_ = type[0] == '>';
  kind_ = type[1];
  item_size_ = static_cast<size_t>(type[2] - '0');
}

std::string NpyLayout::type_name() const {
  if (kind_ == 'b') return "bool";
  return fmt::format("{}{}{}", kind_ == 'u' ? "u" : "", is_floating() ? "float" : "int",
                     8 * item_size_);
}

float NpyLayout::convert(uint64_t bits) const {
  const size_t spare_bits = 64 - 8 * item_size_;
  if (big_endian_) bits = __builtin_bswap64(bits) >> spare_bits;
  if (kind_ == 'i')
    return static_cast<float>(static_cast<int64_t>(bits << spare_bits) >> spare_bits);
  if (kind_ != 'f') return static_cast<float>(bits);
  if (item_size_ == 8) return static_cast<float>(std::bit_cast<double>(bits));
  if (item_size_ == 4) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  float value = 0;
  tensor_view(DType::kF16, {}, nullptr, &bits).read_floats(0, {&value, 1});
  return value;
}

void NpyLayout::convert(std::string_view items, std::span<float> out) const {
  if (kind_ == 'u' && item_size_ == 1) {  // pixels, which come in bulk
    std::ranges::transform(items, out.begin(), [](unsigned char byte) { return byte; });
    return;
  }
  for (size_t i = 0; i < out.size(); ++i) {
    out[i] = convert(little_endian(items.substr(i * item_size_, item_size_)));
  }
}

NpyFile::NpyFile(const std::filesystem::path& path)
    : NpyFile(path, std::make_shared<MappedFile>(path)) {}

NpyFile::NpyFile(const std::filesystem::path& path, std::shared_ptr<const MappedFile> file)
    : NpyLayout(file->bytes(), file->bytes().size(), path), file_(std::move(file)) {
  if (file_->bytes().substr(data_offset_ + size() * item_size_).starts_with(kNpyMagic)) {
    refuse(path, "holds several arrays, one after another; join them and save once");
  }
}

size_t NpyFile::stored_index(size_t index) const {
  if (!fortran_order_) return index;
  size_t stored = 0;
  for (size_t axis = shape().size(); axis-- > 0;) {
    const auto extent = static_cast<size_t>(shape()[axis]);
    stored = stored * extent + index % extent;
    index /= extent;
  }
  return stored;
}

void NpyFile::read(size_t first, std::span<float> out) const {
  if (first > size() || out.size() > size() - first) throw std::out_of_range("past a .npy's end");
  const std::string_view data = file_->bytes().substr(data_offset_);
  const size_t run = fortran_order_ ? 1 : out.size();  // of elements that lie side by side
  for (size_t i = 0; i < out.size(); i += run) {
    convert(data.substr(stored_index(first + i) * item_size_, run * item_size_),
            out.subspan(i, run));
  }
  const size_t per_release = kMiB / item_size_;
  if (fortran_order_ || first / per_release != (first + out.size()) / per_release) {
    file_->release_pages();
  }
}

std::string npy_header(const Shape& shape) {
  constexpr size_t kPreamble = 10, kAlignment = 64, kLongestExtent = 19;
  std::string header = fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}{}), }}",
                                   fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  const size_t room = shape.empty() ? 0 : kLongestExtent - std::to_string(shape[0]).size();
  const size_t total = (kPreamble + header.size() + room + kAlignment) / kAlignment * kAlignment;
  header.resize(total - kPreamble - 1, ' ');
  header += '\n';
  return std::string(kNpyMagic) + '\1' + '\0' + static_cast<char>(header.size() & 0xFF) +
         static_cast<char>(header.size() >> 8) + header;
}

}  // namespace worldgen::io
