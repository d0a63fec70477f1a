#pragma once

#include <memory>

#include "io/output/output.h"

// What open_sink() chooses from.
namespace worldgen::io {

std::unique_ptr<Sink> make_npy_sink(const OutputSpec& spec);
std::unique_ptr<Sink> make_png_sink(const OutputSpec& spec);
std::unique_ptr<Sink> make_video_sink(const OutputSpec& spec);

}  // namespace worldgen::io
