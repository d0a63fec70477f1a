// Plays 20 steps of the sample Pong, then two futures side by side, and writes their last frames to
// up.ppm and down.ppm.

#include <worldgen/worldgen.h>

#include <fstream>
#include <iostream>

namespace wg = worldgen::api;

void write_picture(const char* path, const wg::Engine& engine, const wg::World& world) {
  std::ofstream file(path, std::ios::binary);
  file << "P6\n" << engine.width() << ' ' << engine.height() << "\n255\n";
  for (const std::uint8_t byte : world.pixels()) file << byte;
  if (!file.flush()) throw std::runtime_error(std::string("cannot write ") + path);
}

int main(int argc, char** argv) try {
  const wg::Engine engine("pong", {{"device", argc > 1 ? argv[1] : "auto"}});
  for (const std::string& message : engine.messages()) std::cerr << message << '\n';

  wg::World up(engine, {{"seed", "7"}});
  for (int i = 0; i < 20; ++i) up.step("stay");

  wg::World down = up;
  for (int i = 0; i < 10; ++i) wg::World::step({&up, &down}, {"up", "down"});

  write_picture("up.ppm", engine, up);
  write_picture("down.ppm", engine, down);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
