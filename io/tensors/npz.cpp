#include "io/tensors/npz.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "io/base/file.h"
#include "io/base/limits.h"

namespace worldgen::io {
namespace {

constexpr std::string_view kSuffix = ".npy";

std::string member_of(const std::string& name) { return name + std::string(kSuffix); }

NpyLayout read_layout(const ZipArchive& archive, const std::string& name) {
  constexpr size_t kLongestPreamble = 12;
  ZipArchive::Stream stream(archive, member_of(name));
  std::string start(std::min(stream.size(), kLongestPreamble + kMaxNpyHeaderBytes), '\0');
  stream.read(start);
  return {start, stream.size(), fmt::format("{}: {}", archive.path().string(), name)};
}

}  // namespace

std::vector<std::string> NpzArray::names_in(const ZipArchive& archive) {
  std::vector<std::string> names;
  for (const std::string& member : archive.names()) {
    if (member.ends_with(kSuffix))
      names.push_back(member.substr(0, member.size() - kSuffix.size()));
  }
  return names;
}

NpzArray::NpzArray(const ZipArchive& archive, const std::string& name)
    : NpyLayout(read_layout(archive, name)),
      archive_(archive),
      member_(member_of(name)),
      stream_(archive, member_) {
  const auto long_axes = std::ranges::count_if(shape(), [](int64_t extent) { return extent > 1; });
  if (fortran_order_ && long_axes > 1) {
    refuse(archive.path(),
           fmt::format("{0} is in Fortran order; save np.ascontiguousarray({0})", name));
  }
}

void NpzArray::read(size_t first, std::span<float> out) {
  if (first > size() || out.size() > size() - first) throw std::out_of_range("past an array's end");
  const size_t offset = data_offset_ + first * item_size_;
  if (offset < stream_.position()) stream_ = {archive_, member_};
  stream_.skip(offset - stream_.position());
  items_.resize(out.size() * item_size_);
  stream_.read(items_);
  convert(items_, out);
}

void NpzArray::finish() { stream_.skip(stream_.size() - stream_.position()); }

}  // namespace worldgen::io
