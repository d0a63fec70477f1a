#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "core/base/tensor.h"
#include "io/media/picture_source.h"
#include "io/media/prompt.h"

namespace worldgen::io {

// Pictures as numbers, in a .npy file or in memory: [frames, H, W, C] or [H, W, C].
struct FrameArray {
  std::filesystem::path name;  // for messages
  Shape shape;
  bool is_floating = false;  // in [−1, 1]; otherwise they are bytes
  std::function<void(size_t first, std::span<float>)> read;  // elements, in C order
};

// Both throw InputError. See open_pictures() and the other open_prompt().
Source open_array(FrameArray array, FrameShape shape, const Warn& warn);
std::unique_ptr<PromptReader> open_prompt(const FrameArray& array, FrameShape shape,
                                          const PromptOptions& options, const Warn& warn);

}  // namespace worldgen::io
