#include "core/metrics/running_mean.h"

#include <boost/math/distributions/students_t.hpp>
#include <cmath>
#include <limits>

namespace worldgen {

void RunningMean::add(double sample) {
  const double deviation = sample - mean_;
  mean_ += deviation / static_cast<double>(++count_);
  squared_deviations_ += deviation * (sample - mean_);
}

double RunningMean::margin() const {
  if (count_ < 2) return std::numeric_limits<double>::quiet_NaN();
  const auto count = static_cast<double>(count_);
  return quantile(boost::math::students_t(count - 1), 0.975) *
         std::sqrt(squared_deviations_ / (count - 1) / count);
}

}  // namespace worldgen
