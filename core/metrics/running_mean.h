#pragma once

#include <cstdint>

namespace worldgen {

// The mean of samples that are not kept, by Welford's method.
class RunningMean {
 public:
  void add(double sample);

  double mean() const { return mean_; }
  // Half the width of the mean's 95% interval, by Student's t. NaN with fewer than two samples.
  double margin() const;

 private:
  int64_t count_ = 0;
  double mean_ = 0, squared_deviations_ = 0;
};

}  // namespace worldgen
