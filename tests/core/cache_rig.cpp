#include "tests/core/cache_rig.h"

#include "core/cpu/cpu_backend.h"

namespace worldgen::test {

CacheRig::CacheRig(const std::vector<RingShape>& rings)
    : model_(random_model(tiny_spec(32), std::ranges::max(rings, {}, &RingShape::window).window)),
      program_(model_->program()) {
  program_.rings = rings;
  for (size_t i = 0; i < program_.layers.size(); ++i) program_.layers[i].ring = i % rings.size();
  backend_ = cpu::make_backend(program_, 1);
  schedule_ = backend_->add_schedule(model_->generation_schedule(1, Commit::kLastStep));
}

std::vector<float> CacheRig::pass(const KvCache& cache, const Frames& clip) {
  std::vector<LaneStep> lanes(clip.size());
  for (size_t i = 0; i < clip.size(); ++i) lanes[i] = cache.lane({}, i);
  return pass(lanes, clip);
}

std::vector<float> CacheRig::pass(const std::vector<LaneStep>& lanes, const Frames& clip) {
  std::vector<WorldStep> worlds(clip.size());
  for (size_t i = 0; i < clip.size(); ++i) worlds[i].seed = clip[i];
  const std::span<const float> output = backend_->step({schedule_, worlds, lanes}).values;
  std::vector<float> denoised(output.begin(), output.end());
  for (size_t i = 0; i < clip.size(); ++i) {
    for (int layer = 0; layer < std::ssize(program_.layers); ++layer) {
      const int slot = lanes[i].rings.at(program_.layer(layer).ring).write_slot;
      written_.push_back({clip[i], read_slot(lanes[i].cache, layer, slot)});
    }
  }
  return denoised;
}

void CacheRig::append(KvCache& cache, const Frames& frames) {
  for (const int frame : frames) {
    pass(cache, {frame});
    cache.commit();
  }
}

Frames CacheRig::held(const KvCache& cache, int layer) {
  const LayerState saved = cache.save().layers.at(layer);
  const int size = program_.tokens * program_.attention_width();
  Frames frames;
  for (int first = 0; first < std::ssize(saved.keys); first += size) {
    const auto found = std::ranges::find_if(written_, [&](const Written& other) {
      return std::ranges::equal(other.slot.keys, std::span(saved.keys).subspan(first, size)) &&
             std::ranges::equal(other.slot.values, std::span(saved.values).subspan(first, size));
    });
    frames.push_back(found == written_.end() ? -1 : found->frame);
  }
  return frames;
}

LayerState CacheRig::read_slot(CacheId cache, int layer, int slot) {
  const size_t size = program_.tokens * program_.attention_width();
  LayerState contents = {std::vector<float>(size), std::vector<float>(size)};
  backend_->read_cache(cache, layer, slot, {contents.keys, contents.values});
  return contents;
}

}  // namespace worldgen::test
