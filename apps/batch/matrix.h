#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "apps/terminal/json.h"
#include "io/base/document.h"

namespace worldgen::apps {

constexpr size_t kMaxJobs = 100'000;  // after matrices and seeds are expanded

using Flags = std::map<std::string, std::string>;  // as given, by name

// One key of a job's matrix, or its seeds.
struct Axis {
  struct Value {
    const io::Node* node = nullptr;  // null for a seed or a flag
    std::string text;
    std::string name;  // in outputs' paths and in labels
    Json json;
  };

  std::string key;  // in lower case, and an option's as it spells it
  const io::Node* node = nullptr;
  bool is_option = true;  // otherwise it only fills placeholders
  bool is_in_matrix = true;
  std::vector<Value> values = {};
};

// One value of each axis. Only values() and label() outlive the jobs file.
class MatrixPoint {
 public:
  struct Coordinate {
    std::shared_ptr<const Axis> axis;
    const Axis::Value* value = nullptr;

    std::string label() const;  // "steps 4", or just a name that is no number
  };

  std::vector<Coordinate> coordinates;

  const Coordinate* find(std::string_view key) const;
  Json values() const;  // of the matrix, by key; null if there is none
};

// The product of a job's axes, of which the last varies fastest. Throws InputError.
class Matrix {
 public:
  // `options` are the keys that an axis can set. A flag, or the job's own key, leaves an axis with
  // that one value.
  Matrix(const io::Node& job, const io::Node* defaults, std::span<const std::string_view> options,
         const Flags& flags);

  size_t size() const { return size_; }
  MatrixPoint at(size_t index) const;
  size_t longest_value() const;  // in bytes
  size_t value_bytes() const;    // that one job's values take at most

 private:
  bool has(std::string_view key) const;
  void add(Axis axis);

  std::vector<std::shared_ptr<const Axis>> axes_;
  size_t size_ = 1;
};

}  // namespace worldgen::apps
