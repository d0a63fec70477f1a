#include "tests/backend/checks.h"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "tests/backend/device.h"
#include "tests/backend/reference.h"

namespace worldgen::test {
namespace {

class ReferenceCheck {
 public:
  ReferenceCheck(Scene& scene, const std::string& title, double head_gain)
      : scene_(scene), network_(scene.network()) {
    for (const SequenceStep& sequence : scene.sequences) {
      Reference& reference =
          references_.emplace_back(Reference{network_, scene.backend().key_form(), sequence});
      for (const Port& port : ports_of(network_, scene.schedule()).inputs) {
        reference.buffers[port.buffer] =
            widened({sequence.inputs.at(port.slot).values, network_.buffer(port.buffer).size()});
      }
      for (int i = 0; i < std::ssize(network_.tensors); ++i) {
        if (network_.tensors[i].double_buffered) continue;
        const std::vector<float> values = scene.backend().read_tensor(sequence.state, i, 0);
        reference.tensors[i] = widened(values);
        first_tensors_.push_back({sequence.state, i, values});
      }
    }
    for (const Pass& pass : scene.schedule().passes) {
      const size_t width = network_.adaln_width;
      for (Reference& reference : references_) {
        reference.pass = &pass;
        reference.adaln = std::span(pass.adaln).subspan(reference.sequence.action * width, width);
      }
      const Program& program = network_.program(pass.program);
      for (size_t i = program.first; i < program.end; ++i) check_operation(i, head_gain);
    }
    std::string report = fmt::format("{:<24}", title);
    for (const auto& [name, error] : worst_) report += fmt::format(" {} {:.1e}", name, error.norm);
    fmt::print("{}\n", report);
  }

 private:
  struct SavedTensor {
    StateId state;
    int index;
    std::vector<float> values;
  };

  void check_operation(size_t index, double head_gain) {
    const Operation& operation = network_.operations[index];
    const BufferId written = written_buffer(operation);
    const size_t size = network_.buffer(written).size();
    // Each run would advance a convolution's history.
    for (const auto& [state, tensor, values] : first_tensors_)
      scene_.backend().write_tensor(state, tensor, 0, values);
    scene_.backend().run_through(scene_.batch(), index);
    const std::vector<float> outputs = scene_.backend().read_buffer(written);
    REQUIRE(outputs.size() == references_.size() * size);

    for (size_t sequence = 0; sequence < references_.size(); ++sequence) {
      Reference& reference = references_[sequence];
      INFO("operation ", index, ", sequence ", sequence, " at frame ", reference.sequence.frame);
      double tolerance = operation_tolerance();
      if (const auto* attend = std::get_if<Attend>(&operation)) {
        load_visible_slots(reference, attend->layer);
        tolerance *= head_gain;  // a logit's rounding grows with its size
      }
      const auto* retain = std::get_if<Retain>(&operation);
      if (retain != nullptr) load_retained(sequence, *retain);
      const Values expected =
          std::visit([&](const auto& op) { return reference.run(op); }, operation);
      if (expected.empty()) continue;
      const Values output = widened(std::span(outputs).subspan(sequence * size, size));
      Values actual = output;
      if (std::holds_alternative<ResidualLinear>(operation)) {
        // Of a residual that may be in bf16, the sum's own rounding is no error of the layer's.
        const bool is_rounded = options().cuda && !network_.buffer(written).full_precision;
        for (size_t i = 0; i < size; ++i) {
          const double rounding = is_rounded ? std::abs(output[i]) * 0x1p-8 : 0;
          actual[i] -= reference.buffers.at(written)[i];
          actual[i] -= std::clamp(actual[i] - expected[i], -rounding, rounding);
        }
      }
      judge(std::string(operation_name(operation)), error_between(actual, expected), tolerance);
      if (const auto* project = std::get_if<ProjectQkv>(&operation);
          project != nullptr && project->has_keys()) {
        const SlotContents slot = scene_.written_slot(reference.sequence, project->layer);
        judge("keys", error_between(widened(slot.keys), reference.keys), tolerance);
        judge("values", error_between(widened(slot.values), reference.values), tolerance);
      }
      if (retain != nullptr) check_retained(sequence, *retain);
      if (const auto* filter = std::get_if<VideoConvolution>(&operation);
          filter != nullptr && filter->history) {
        const std::vector<float> kept =
            scene_.backend().read_tensor(reference.sequence.state, *filter->history, 0);
        const Values& wanted = reference.tensors.at(*filter->history);
        // Only a norm, or a port in fp32, gives values that the history rounds.
        if (filter->norm || network_.buffer(filter->input).full_precision) {
          judge("history", error_between(widened(kept), wanted), tolerance);
        } else {
          CHECK(widened(kept) == wanted);
        }
      }
      reference.buffers[written] = output;
    }
  }

  void load_visible_slots(Reference& reference, int layer) {
    reference.keys = reference.values = {};
    for (int slot = 0; slot < reference.sequence.rings.at(network_.layer(layer).ring).visible_slots;
         ++slot) {
      const SlotContents contents = scene_.read_slot(reference.sequence, layer, slot);
      reference.keys.insert(reference.keys.end(), contents.keys.begin(), contents.keys.end());
      reference.values.insert(reference.values.end(), contents.values.begin(),
                              contents.values.end());
    }
  }

  Values retained(const SequenceStep& sequence, int copy, const Retain& op) {
    const std::vector<float> all = scene_.backend().read_tensor(sequence.state, op.tensor, copy);
    const size_t size = static_cast<size_t>(op.width()) * op.head_size;
    return widened(std::span(all).subspan(op.layer * size, size));
  }

  void load_retained(size_t index, const Retain& op) {
    Reference& reference = references_[index];
    reference.retained = reference.sequence.continues_clip
                             ? references_[index - 1].retained
                             : retained(reference.sequence, reference.sequence.state_copy, op);
    if (reference.sequence.frame == 0) std::ranges::fill(reference.retained, 0);
  }

  // The state is fp32 on every device, but its products may have rounded inputs.
  void check_retained(size_t index, const Retain& op) {
    if (index + 1 < references_.size() && references_[index + 1].sequence.continues_clip) return;
    size_t first = index;
    while (references_[first].sequence.continues_clip) --first;
    const SequenceStep& sequence = references_[first].sequence;
    const Values state = retained(sequence, 1 - sequence.state_copy, op);
    judge("state", error_between(state, references_[index].retained), operation_tolerance());
  }

  void judge(const std::string& name, Error error, double tolerance) {
    INFO(name);
    CHECK(error.norm <= tolerance);
    CHECK(error.element <= 15 * tolerance);  // one wrong element can hide in the norm
    worst_[name].include(error);
  }

  Scene& scene_;
  const Network& network_;
  std::vector<Reference> references_;
  std::vector<SavedTensor> first_tensors_;
  std::map<std::string, Error> worst_;
};

}  // namespace

void check_operations(Scene& scene, const std::string& title, double head_gain) {
  ReferenceCheck(scene, title, head_gain);
}

Results operation_results(Scene& scene, const StepBatch& batch, size_t index) {
  const Operation& operation = scene.network().operations[index];
  scene.backend().run_through(batch, index);
  const std::vector<float> buffer = scene.backend().read_buffer(written_buffer(operation));
  const size_t size = buffer.size() / batch.sequences.size();
  Results results;
  for (const SequenceStep& sequence : batch.sequences) {
    const float* first = &buffer.at(results.size() * size);
    std::vector<float>& result = results.emplace_back(first, first + size);
    if (const auto* project = std::get_if<ProjectQkv>(&operation)) {
      const SlotContents slot = scene.written_slot(sequence, project->layer);
      result.insert(result.end(), slot.keys.begin(), slot.keys.end());
      result.insert(result.end(), slot.values.begin(), slot.values.end());
    }
  }
  return results;
}

void add_worlds(Scene& scene, size_t count) {
  const int window = scene.network().rings[0].window;
  const std::array<int, kKinds> ages = {2 * window + 1, 0, window / 3, 1, 2};
  for (size_t i = 0; i < count; ++i) scene.add_world(ages.at(i % kKinds), i % kKinds, i < kKinds);
}

void check_operations_in_batches(Scene& scene, const std::vector<size_t>& sizes) {
  add_worlds(scene, sizes.back() + kKinds);
  for (const size_t index : scene.operations()) {
    Results alone;
    for (size_t kind = 0; kind < kKinds; ++kind) {
      alone.push_back(operation_results(scene, scene.batch(kind, 1), index).front());
    }
    for (const size_t size : sizes) {
      const size_t first = (size + 2) % kKinds;
      const Results results = operation_results(scene, scene.batch(first, size), index);
      int differing_sequences = 0;
      for (size_t sequence = 0; sequence < size; ++sequence) {
        differing_sequences +=
            same_bits(results[sequence], alone[(first + sequence) % kKinds]) ? 0 : 1;
      }
      INFO("operation ", index, " (",
           std::string(operation_name(scene.network().operations[index])), "), batch ", size);
      CHECK(differing_sequences == 0);
    }
  }
}

}  // namespace worldgen::test
