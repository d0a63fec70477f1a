#include "core/program/network.h"

#include <fmt/format.h>

#include <numeric>
#include <stdexcept>

#include "core/program/slots.h"

namespace worldgen {
namespace {

void require(bool holds, std::string_view rule) {
  if (!holds) throw std::logic_error(fmt::format("a network breaks the rule that {}", rule));
}

void check_ports(const Network& network, const std::vector<Port>& ports, int slots) {
  for (const Port& port : ports) {
    require(port.slot >= 0 && port.slot < slots, "a port has a slot");
    const BufferShape& shape = network.buffers.at(port.buffer);
    require(shape.full_precision && !shape.transient, "a port's buffer is fp32 and its own");
  }
}

std::optional<BufferId> find_port(const std::vector<Program>& programs,
                                  std::vector<Port> Program::*ports, int slot) {
  for (const Program& program : programs) {
    const auto found = std::ranges::find(program.*ports, slot, &Port::slot);
    if (found != (program.*ports).end()) return found->buffer;
  }
  return std::nullopt;
}

}  // namespace

const Program& Network::program(std::string_view name) const {
  const auto found = std::ranges::find(programs, name, &Program::name);
  if (found == programs.end()) throw std::logic_error(fmt::format("no program is named {}", name));
  return *found;
}

std::optional<BufferId> Network::input(int slot) const {
  return find_port(programs, &Program::inputs, slot);
}

std::optional<BufferId> Network::output(int slot) const {
  return find_port(programs, &Program::outputs, slot);
}

int Network::longest_window() const {
  return rings.empty() ? 1 : std::ranges::max(rings, {}, &RingShape::window).window;
}

void validate(const Network& network) {
  require(std::ssize(network.rings) <= kMaxRings, "it has at most kMaxRings rings");
  require(!network.has_absolute_rope() || std::ranges::all_of(network.ropes, &Rope::absolute),
          "all of its positions are absolute, or none");
  require(std::ranges::count(network.rings, true, &RingShape::sinks_follow) <=
              (network.has_absolute_rope() ? 1 : 0),
          "the sinks of one ring at most follow it, by absolute RoPE");
  for (const Program& program : network.programs) {
    require(program.first < program.end && program.end <= network.operations.size(),
            "a program is a run of its operations");
    check_ports(network, program.inputs, kMaxInputs);
    check_ports(network, program.outputs, kMaxOutputs);
  }
  for (const Operation& operation : network.operations) {
    const bool takes_video = std::holds_alternative<VideoConvolution>(operation) ||
                             std::holds_alternative<ResizeVideo>(operation) ||
                             std::holds_alternative<Elementwise>(operation);
    for (const BufferId buffer : used_buffers(operation)) {
      require(takes_video || network.buffers.at(buffer).frames == 1,
              "only operations on video take several frames");
    }
    const auto* filter = std::get_if<VideoConvolution>(&operation);
    require(
        filter == nullptr || !filter->history || (filter->frames_read <= 3 && !filter->upsample),
        "a convolution with a history reads three frames at most, as they are");
  }
  for (const Attention& layer : network.layers) {
    require(layer.ring < std::ssize(network.rings) && layer.rope < std::ssize(network.ropes),
            "an attention layer has a ring and RoPE");
    require(layer.norm_first || !layer.norm_across_heads, "a norm across heads comes before RoPE");
    require(!layer.over_time || (network.has_absolute_rope() && layer.head_size == 64 &&
                                 layer.query_group == 1 && layer.slopes.empty()),
            "attention over time has absolute RoPE and plain heads of 64");
    if (layer.rope == kNoRope) {
      require(network.has_absolute_rope() && layer.norm_first, "keys without RoPE never move");
      continue;
    }
    const Attention& first = *std::ranges::find(network.layers, layer.rope, &Attention::rope);
    require(layer.tokens == first.tokens && layer.head_size == first.head_size,
            "layers that share RoPE have the same tokens and head size");
  }
}

SchedulePorts ports_of(const Network& network, const Schedule& schedule) {
  SchedulePorts ports{{}, {}, schedule.passes.size()};
  for (size_t index = 0; index < schedule.passes.size(); ++index) {
    const Program& program = network.program(schedule.passes[index].program);
    for (const Port& port : program.inputs) {
      if (std::ranges::count(ports.inputs, port.slot, &Port::slot) == 0)
        ports.inputs.push_back(port);
    }
    if (program.outputs.empty()) continue;
    ports.outputs = program.outputs;
    ports.passes_before_outputs = index + 1;
  }
  return ports;
}

std::vector<Allocation> buffer_lifetimes(const Network& network) {
  std::vector<Allocation> lifetimes;
  lifetimes.reserve(network.buffers.size());
  for (const BufferShape& shape : network.buffers) {
    lifetimes.push_back(shape.transient ? Allocation{0, SIZE_MAX, 0} : Allocation{});
  }
  for (size_t index = 0; index < network.operations.size(); ++index) {
    for (const BufferId buffer : used_buffers(network.operations[index])) {
      Allocation& lifetime = lifetimes.at(buffer);
      lifetime = {0, std::min(lifetime.first, index), std::max(lifetime.last, index)};
    }
  }
  return lifetimes;
}

// The largest goes first, and each takes the lowest gap that it fits.
std::vector<size_t> place_allocations(const std::vector<Allocation>& allocations) {
  std::vector<size_t> order(allocations.size()), offsets(allocations.size() + 1), placed;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return allocations[i].size; });
  for (const size_t index : order) {
    const Allocation& own = allocations[index];
    size_t& offset = offsets[index];
    for (const size_t other : placed) {  // by rising offset
      if (allocations[other].last < own.first || own.last < allocations[other].first) continue;
      if (offset + own.size <= offsets[other]) break;
      offset = std::max(offset, offsets[other] + allocations[other].size);
    }
    placed.insert(
        std::ranges::upper_bound(placed, offset, {}, [&](size_t i) { return offsets[i]; }), index);
    offsets.back() = std::max(offsets.back(), offset + own.size);
  }
  return offsets;
}

}  // namespace worldgen
