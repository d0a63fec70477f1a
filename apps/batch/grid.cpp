#include "apps/batch/grid.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "apps/batch/records.h"
#include "apps/terminal/console.h"
#include "core/base/pixels.h"
#include "io/base/file.h"

namespace worldgen::apps {

std::string settings_of(const GridPlan& plan) {
  const io::VideoSettings& video = plan.job.video;
  std::string text = fmt::format("{} {} {}", video.fps, video.crf.value_or(-1), video.scale);
  if (plan.is_plain) return text;  // as in records from before there were layouts
  text += fmt::format(" zoom {}", plan.zoom);
  for (const GridPlan::Tile& tile : plan.tiles)
    text += fmt::format(" tile {} {} {}", tile.left, tile.top, tile.source);
  for (const GridPlan::Label& label : plan.labels) text += " label " + digest_of(label.text);
  for (const TrueFootage& truth : plan.truths) {
    text += fmt::format(" truth {} {}{}", digest_of_input(truth.path), truth.skipped,
                        truth.model->describe(truth.options));
  }
  return text;
}

Grid::Grid(const GridPlan& plan)
    : plan_(plan), output_(plan.job.outputs.front()), spool_(output_.path.string() + ".tiles") {
  uint64_t offset = 0;
  for (const int64_t frames : plan.frames) {
    sources_.push_back({offset, 0});
    offset += static_cast<uint64_t>(frames) * plan.tile.size();
  }
  size_t source = sources_.size() - plan.truths.size();
  for (const TrueFootage& truth : plan.truths) read_truth(source++, truth);
}

void Grid::read_truth(size_t source, const TrueFootage& truth) {
  const FrameShape shape = truth.model->frame_shape();
  io::PromptOptions options = truth.options;
  if (truth.model->needs_picture()) options.fit = truth.model->fit(options.fit);
  const auto reader =
      io::open_prompt(truth.path, shape, options, plan_.job.video.fps, truth.model->warn_once());
  std::vector<float> values(shape.size());
  std::vector<uint8_t> pixels(shape.size());
  int64_t frame = -truth.skipped;
  for (; frame < output_.frames && pending_signal() == 0 && reader->next(values); ++frame) {
    if (frame < 0) continue;
    std::ranges::transform(values, pixels.begin(), display_byte);
    append(source, shape, pixels);
  }
  if (frame == output_.frames || pending_signal() != 0) return;
  if (frame <= 0) {
    io::refuse(truth.path, fmt::format("has {}, and truth-from is {}, counting from 0",
                                       counted(frame + truth.skipped, "frame"), truth.skipped));
  }
  warn(fmt::format(
      "{}: the true footage ends after {} of the grid's {} frames, and then stands still",
      truth.path.string(), frame, output_.frames));
}

void Grid::append(size_t source, FrameShape shape, std::span<const uint8_t> pixels) {
  const std::vector<uint8_t> fitted = io::fit_pixels(pixels, shape, plan_.tile);
  const std::lock_guard lock(mutex_);
  Source& spooled = sources_[source];
  spool_.write_at(spooled.offset + static_cast<uint64_t>(spooled.frames) * fitted.size(),
                  std::as_bytes(std::span(fitted)));
  ++spooled.frames;
}

bool Grid::write(io::Ending ending) {
  const std::unique_ptr<io::Sink> sink = io::open_sink(output_);
  std::vector<uint8_t> picture = background();
  for (int64_t frame = 0; frame < output_.frames; ++frame) {
    if (pending_signal() != 0) return false;
    for (const GridPlan::Tile& tile : plan_.tiles) {
      if (frame < sources_[tile.source].frames) draw(tile, frame, picture);
    }
    sink->write({{}, picture});
  }
  sink->finish();
  sink->publish(ending);
  return true;
}

std::vector<uint8_t> Grid::background() const {
  constexpr uint8_t kGapLevel = 96;
  if (plan_.labels.empty()) return std::vector<uint8_t>(output_.shape.size(), kGapLevel);
  io::Canvas canvas(output_.shape.width, output_.shape.height, io::kWhite);
  for (const GridPlan::Label& label : plan_.labels)
    canvas.write(label.text, label.box, plan_.text_size, label.align);
  return {canvas.pixels().begin(), canvas.pixels().end()};
}

void Grid::draw(const GridPlan::Tile& tile, int64_t frame, std::span<uint8_t> picture) const {
  const auto [height, width, channels] = plan_.tile;
  std::vector<uint8_t> pixels(plan_.tile.size()), row;
  spool_.read_at(sources_[tile.source].offset + static_cast<uint64_t>(frame) * pixels.size(),
                 std::as_writable_bytes(std::span(pixels)));
  const uint8_t* pixel = pixels.data();
  for (int64_t y = tile.top; y < tile.top + height * plan_.zoom;) {
    row.resize(size_t{1} * width * plan_.zoom * channels);
    for (auto out = row.begin(); out != row.end(); pixel += channels) {
      for (int i = 0; i < plan_.zoom; ++i) out = std::copy_n(pixel, channels, out);
    }
    for (int i = 0; i < plan_.zoom; ++i, ++y)
      std::ranges::copy(row, &picture[(y * output_.shape.width + tile.left) * channels]);
  }
}

}  // namespace worldgen::apps
