#include "tests/backend/checks.h"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "tests/backend/device.h"
#include "tests/backend/twin.h"

namespace worldgen::test {
namespace {

class TwinCheck {
 public:
  TwinCheck(Scene& scene, const std::string& title, double head_gain)
      : scene_(scene), program_(scene.program()) {
    const size_t width = program_.modulation_width;
    for (size_t i = 0; i < scene.lanes.size(); ++i) {
      const LaneStep& lane = scene.lanes[i];
      twins_.push_back({program_, scene.backend().key_form(), lane,
                        std::span(scene.pass().modulation).subspan(lane.action * width, width)});
      twins_.back().buffers[program_.sample] =
          widened({scene.worlds[i].start, program_.buffer(program_.sample).size()});
      if (program_.controls)
        twins_.back().buffers[*program_.controls] = control_vector(lane.controls);
    }
    for (size_t i = 0; i < program_.operations.size(); ++i) check_operation(i, head_gain);

    std::string report = fmt::format("{:<24}", title);
    for (const auto& [name, error] : worst_) report += fmt::format(" {} {:.1e}", name, error.norm);
    fmt::print("{}\n", report);
  }

 private:
  Values control_vector(const Controls& controls) const {
    Values row = {controls.mouse_x, controls.mouse_y};
    for (int i = kControlAxes; i < program_.buffer(*program_.controls).channels; ++i) {
      row.push_back(controls.held(i - kControlAxes) ? 1 : 0);
    }
    row.push_back(controls.scroll);
    return row;
  }

  void check_operation(size_t index, double head_gain) {
    const Operation& operation = program_.operations[index];
    const BufferId written = written_buffer(operation);
    const size_t size = program_.buffer(written).size();
    scene_.backend().run_prefix(scene_.batch(), index + 1);
    const std::vector<float> outputs = scene_.backend().read_buffer(written);
    REQUIRE(outputs.size() == twins_.size() * size);

    for (size_t lane = 0; lane < twins_.size(); ++lane) {
      Twin& twin = twins_[lane];
      INFO("operation ", index, ", lane ", lane, " at frame ", twin.lane.frame);
      double tolerance = operation_tolerance();
      if (const auto* attend = std::get_if<Attend>(&operation)) {
        load_visible_slots(twin, attend->layer);
        tolerance *= head_gain;  // a logit's rounding grows with its size
      }
      const auto* retain = std::get_if<Retain>(&operation);
      if (retain != nullptr) load_retained(lane, retain->layer);
      const Values expected = std::visit([&](const auto& op) { return twin.run(op); }, operation);
      const Values output = widened(std::span(outputs).subspan(lane * size, size));
      Values actual = output;
      if (std::holds_alternative<ResidualLinear>(operation)) {
        for (size_t i = 0; i < size; ++i) actual[i] -= twin.buffers.at(written)[i];
      }
      judge(std::string(operation_name(operation)), error_between(actual, expected), tolerance);
      if (const auto* project = std::get_if<ProjectQkv>(&operation)) {
        const SlotContents slot = scene_.written_slot(twin.lane, project->layer);
        judge("keys", error_between(widened(slot.keys), twin.keys), tolerance);
        judge("values", error_between(widened(slot.values), twin.values), tolerance);
      }
      if (retain != nullptr) check_retained(lane, retain->layer);
      twin.buffers[written] = output;
    }
  }

  void load_visible_slots(Twin& twin, int layer) {
    twin.keys = twin.values = {};
    for (int slot = 0; slot < twin.lane.rings.at(program_.layer(layer).ring).visible_slots;
         ++slot) {
      const SlotContents contents = scene_.read_slot(twin.lane, layer, slot);
      twin.keys.insert(twin.keys.end(), contents.keys.begin(), contents.keys.end());
      twin.values.insert(twin.values.end(), contents.values.begin(), contents.values.end());
    }
  }

  Values retained(const LaneStep& lane, int slot, int layer) {
    const std::vector<float> all = scene_.backend().read_retention(lane.cache, slot);
    const size_t size = all.size() / program_.retention_layers;
    return widened(std::span(all).subspan(layer * size, size));
  }

  void load_retained(size_t index, int layer) {
    Twin& twin = twins_[index];
    twin.retained = twin.lane.continues_clip ? twins_[index - 1].retained
                                             : retained(twin.lane, twin.lane.retention_slot, layer);
    if (twin.lane.frame == 0) std::ranges::fill(twin.retained, 0);
  }

  // The state is fp32 on every device, but its products may have rounded inputs.
  void check_retained(size_t index, int layer) {
    if (index + 1 < twins_.size() && twins_[index + 1].lane.continues_clip) return;
    size_t first = index;
    while (twins_[first].lane.continues_clip) --first;
    const LaneStep& lane = twins_[first].lane;
    const Values state = retained(lane, 1 - lane.retention_slot, layer);
    judge("state", error_between(state, twins_[index].retained), operation_tolerance());
  }

  void judge(const std::string& name, Error error, double tolerance) {
    INFO(name);
    CHECK(error.norm <= tolerance);
    CHECK(error.element <= 15 * tolerance);  // one wrong element can hide in the norm
    worst_[name].include(error);
  }

  Scene& scene_;
  const Program& program_;
  std::vector<Twin> twins_;
  std::map<std::string, Error> worst_;
};

}  // namespace

void check_operations(Scene& scene, const std::string& title, double head_gain) {
  TwinCheck(scene, title, head_gain);
}

Results operation_results(Scene& scene, const StepBatch& batch, size_t index) {
  const Operation& operation = scene.program().operations[index];
  scene.backend().run_prefix(batch, index + 1);
  const std::vector<float> buffer = scene.backend().read_buffer(written_buffer(operation));
  const size_t size = buffer.size() / batch.lanes.size();
  Results results;
  for (const LaneStep& lane : batch.lanes) {
    const float* first = &buffer.at(results.size() * size);
    std::vector<float>& result = results.emplace_back(first, first + size);
    if (const auto* project = std::get_if<ProjectQkv>(&operation)) {
      const SlotContents slot = scene.written_slot(lane, project->layer);
      result.insert(result.end(), slot.keys.begin(), slot.keys.end());
      result.insert(result.end(), slot.values.begin(), slot.values.end());
    }
  }
  return results;
}

void add_worlds(Scene& scene, size_t count) {
  const int window = scene.program().rings[0].window;
  const std::array<int, kKinds> ages = {2 * window + 1, 0, window / 3, 1, 2};
  for (size_t i = 0; i < count; ++i) scene.add_world(ages.at(i % kKinds), i % kKinds, i < kKinds);
}

void check_operations_in_batches(Scene& scene, const std::vector<size_t>& sizes) {
  add_worlds(scene, sizes.back() + kKinds);
  for (size_t index = 0; index < scene.program().operations.size(); ++index) {
    Results alone;
    for (size_t kind = 0; kind < kKinds; ++kind) {
      alone.push_back(operation_results(scene, scene.batch(kind, 1), index).front());
    }
    for (const size_t size : sizes) {
      const size_t first = (size + 2) % kKinds;
      const Results results = operation_results(scene, scene.batch(first, size), index);
      int differing_lanes = 0;
      for (size_t lane = 0; lane < size; ++lane) {
        differing_lanes += same_bits(results[lane], alone[(first + lane) % kKinds]) ? 0 : 1;
      }
      INFO("operation ", index, " (",
           std::string(operation_name(scene.program().operations[index])), "), batch ", size);
      CHECK(differing_lanes == 0);
    }
  }
}

}  // namespace worldgen::test
