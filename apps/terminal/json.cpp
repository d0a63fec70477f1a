#include "apps/terminal/json.h"

#include <cmath>

#include "apps/runtime/build_info.h"
#include "apps/runtime/runtime.h"

namespace worldgen::apps {
namespace {

// A rate of 30 is written 30, not 30.0, which some readers would not take as an integer.
void drop_zero_fractions(Json& json) {
  if (json.is_structured()) {
    for (Json& item : json) drop_zero_fractions(item);
  } else if (json.is_number_float()) {
    const auto value = json.get<float>();
    if (std::abs(value) < 1e7F && value == std::trunc(value)) json = static_cast<int64_t>(value);
  }
}

}  // namespace

// Batch records are compared as text, so the spacing is part of their format.
std::string json_line(const Json& json) {
  Json plain = json;
  drop_zero_fractions(plain);
  std::string line;
  for (const char c : plain.dump(0, ' ', false, Json::error_handler_t::replace)) {
    if (c != '\n' || line.back() == ',') line += c == '\n' ? ' ' : c;
  }
  return line;
}

std::string summary_line(const Runtime& runtime, const Json& fields) {
  const DeviceInfo device = runtime.device();
  Json json = {{"version", kVersion},   {"git_commit", kCommit},
               {"device", device.id},   {"device_name", device.name},
               {"dtype", device.dtype}, {"attention", device.attention}};
  json.update(fields);
  return json_line(json);
}

}  // namespace worldgen::apps
