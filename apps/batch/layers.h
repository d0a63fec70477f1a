#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "apps/batch/matrix.h"
#include "apps/runtime/option_table.h"

namespace worldgen::apps {

// Reads options for one point of a job's matrix, and fills in their placeholders. A flag beats the
// matrix, which beats the maps, of which the first with a key wins. Throws InputError.
class Layers {
 public:
  // All of these must outlive it.
  Layers(const Flags& flags, const MatrixPoint& point, const std::filesystem::path& folder)
      : flags_(flags), point_(point), folder_(folder) {}

  void set_maps(const io::Node* first, const io::Node* second) { maps_ = {first, second}; }

  const io::Node* find(std::string_view key) const;
  OptionValue value(const io::Node& node, std::string_view key);
  // To be set in this order. A value in the file is checked even if a flag overrules it.
  std::vector<OptionValue> values(std::string_view key);

  template <typename Options>
  void apply(OptionTable<Options> table, Options& options) {
    for (const Option<Options>& option : table) {
      for (const OptionValue& item : values(option.name)) option.set(options, item);
    }
  }

  // After all options are read: every axis must have changed the job, and its outputs' names.
  void check_axes_are_used(std::span<const std::string_view> options) const;

 private:
  std::string fill(const io::Node& node, std::string_view key);
  std::vector<OptionValue> file_values(std::string_view key);

  const Flags& flags_;
  const MatrixPoint& point_;
  const std::filesystem::path& folder_;
  std::array<const io::Node*, 2> maps_ = {};  // either may be null
  std::set<const Axis*> in_inputs_, in_outputs_;
  bool has_outputs_ = false;
};

}  // namespace worldgen::apps
