// The library through its public header, against the program.

#include <doctest/doctest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <worldgen/worldgen.h>

#include <algorithm>
#include <cstring>
#include <iterator>

#include "core/base/pixels.h"
#include "tests/io/output/folder.h"

namespace worldgen::api {
namespace {

using Pixels = std::vector<uint8_t>;
using io::Folder;

constexpr const char* kTiny = "tests/data/golden/dit-rope/config.yaml";  // 12x12x3, window 4
constexpr const char* kClip = "tests/data/golden/dit-rope/frames.npy";
constexpr const char* kWaypoint = "tests/data/waypoint/config.yaml";
constexpr const char* kRewards = "tests/library/rewards/config.yaml";
constexpr const char* kWan = "tests/data/wan/config.yaml";

Engine on_cpu(const char* config) { return Engine(config, {{"device", "cpu"}}); }

// The program's frames. `words` is split at spaces, and @ stands for the folder.
Pixels render(const Folder& folder, const char* config, const std::string& words) {
  std::vector<std::string> line = {WORLDGEN_PROGRAM};
  std::istringstream stream(words + " --quiet --device cpu -o @out.npy --config " + config);
  for (std::string word; stream >> word;) {
    line.push_back(word[0] == '@' ? (folder / word.substr(1)).string() : word);
  }
  std::vector<char*> arguments(line.size() + 1);
  std::ranges::transform(line, arguments.begin(), [](std::string& word) { return word.data(); });
  pid_t child = 0;
  int status = -1;
  REQUIRE(posix_spawn(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0);
  waitpid(child, &status, 0);
  REQUIRE(status == 0);

  const std::string file = folder.read("out.npy");
  const std::string data = file.substr(file.find('\n', file.find('}')) + 1);
  std::vector<float> values(data.size() / sizeof(float));
  REQUIRE(!values.empty());
  std::memcpy(values.data(), data.data(), data.size());
  Pixels pixels(values.size());
  std::ranges::transform(values, pixels.begin(), display_byte);
  return pixels;
}

Pixels play(World& world, const std::vector<Action>& actions, Pixels pixels = {}) {
  for (const Action& action : actions) {
    world.step(action);
    std::ranges::copy(world.pixels(), std::back_inserter(pixels));
  }
  return pixels;
}

template <typename Body>
void check_refused(const std::string& cause, const Body& body) {
  std::string message = "nothing was thrown";
  try {
    body();
  } catch (const InputError& error) {
    message = error.what();
  }
  CHECK_MESSAGE(message.find(cause) != std::string::npos, message);
}

TEST_CASE("a world follows a text, and then another, as the program's does") {
  const Folder folder;
  const Engine engine(kWan,
                      {{"device", "cpu"}, {"size", "32x16"}, {"model-dir", "tests:tests/data"}});
  World world(engine, {{"text", "fox"}, {"seed", "3"}});
  Pixels pixels = play(world, {0});
  CHECK(pixels.size() == size_t{32} * 16 * 3);  // its first step has one frame
  pixels = play(world, {0}, pixels);
  world.save(folder / "state");
  World resumed = World::restore(engine, folder / "state", {{"text", "fox"}});
  resumed.set_text("river");
  CHECK(play(resumed, {0, 0}, pixels) ==
        render(folder, kWan,
               "--size 32x16 --seed 3 --text fox --text river --switch-at 5 --frames 13"));
  check_refused("not UTF-8", [&] { world.set_text("\xFF"); });
  check_refused("takes no text", [] { World(on_cpu(kTiny), {{"text", "fox"}}); });
}

TEST_CASE("a picture makes a world, as in the program, and another starts it afresh") {
  constexpr const char* kConfig = "tests/data/matrix_game/config.yaml";
  const std::string picture = "tests/data/matrix_game/image.png";
  const Folder folder;
  const Engine engine = on_cpu(kConfig);
  World world(engine);
  check_refused("needs a picture", [&] { world.step("W"); });
  world.prompt(Pixels(size_t{16} * 16 * 3, 200));
  world.step("S");
  world.prompt(picture);
  check_refused("E means nothing", [&] { world.step("E"); });
  const Pixels first = play(world, {"W"});
  world.save(folder / "state");
  World resumed = World::restore(engine, folder / "state");
  CHECK(play(resumed, {"raw(0,0,0,1,0,0.1)"}, first) ==
        render(folder, kConfig, "--actions W,D+L --frames 21 --prompt " + picture));
}

TEST_CASE("a bundled model gives the program's frames") {
  const Engine engine = on_cpu("pong");
  CHECK(engine.height() * engine.width() * engine.channels() == 32 * 32 * 3);
  CHECK(engine.action_count() == 4);
  CHECK(engine.action_names().at(2) == "up");
  CHECK(engine.device() == "cpu");
  CHECK(engine.messages().back().starts_with("using cpu"));
  World world(engine);
  CHECK(world.pixels().empty());
  CHECK(play(world, {"up", 3}) == render(Folder(), "pong", "--frames 2 --actions up,down"));
}

TEST_CASE("options, prompts and states mean what they do in the program") {
  const Folder folder;
  const Engine engine(kTiny, {{"device", "cpu"}, {"threads", "1"}, {"window", "3"}});
  World world(engine, {{"seed", "5"}, {"steps", "2"}, {"cfg", "1.5"}});
  world.prompt(kClip, "1,2*3,3");
  CHECK(play(world, {1, "2", 3}) ==
        render(folder, kTiny,
               std::string("--window 3 --frames 3 --actions 1,2,3 --seed 5 --steps 2 --cfg 1.5 "
                           "--prompt-actions 1,2*3,3 --save-state @theirs --prompt ") +
                   kClip));
  world.save(folder / "ours");
  CHECK(folder.read("ours") == folder.read("theirs"));

  World same = World::restore(engine, folder / "theirs");
  CHECK(play(same, {2, 1}) == play(world, {2, 1}));
  // With one step, the commit mode that was only a default changes too.
  World changed = World::restore(engine, folder / "theirs", {{"steps", "1"}, {"seed", "6"}});
  CHECK(play(changed, {2, 1}) ==
        render(folder, kTiny,
               "--window 3 --frames 2 --actions 2,1 --resume @ours --steps 1 --seed 6"));
}

TEST_CASE("a prompt takes the program's options") {
  const Folder folder;
  World world(on_cpu(kTiny));
  world.prompt(kClip, "", {{"prompt-range", "1:3"}, {"fit", "crop"}});
  CHECK(play(world, {2}) ==
        render(folder, kTiny,
               std::string("--frames 1 --actions 2 --prompt-range 1:3 --prompt ") + kClip));
}

TEST_CASE("pixels in memory prompt as the same pictures in files do") {
  const Folder folder;
  const Pixels frames = render(folder, kTiny, "--frames 2 --scale 1 -o @%d.png");
  std::filesystem::create_directory(folder / "clip");
  for (const char* name : {"0.png", "1.png"})
    std::filesystem::rename(folder / name, folder / "clip" / name);
  World world(on_cpu(kTiny));  // which outlives this Engine
  world.prompt(frames, "3,1");
  CHECK(play(world, {2}) ==
        render(folder, kTiny, "--frames 1 --actions 2 --prompt @clip --prompt-actions 3,1"));
}

TEST_CASE("worlds in a batch get the frames that they would get alone") {
  const Engine engine = on_cpu(kTiny);
  std::vector<World> worlds = {World(engine), World(engine, {{"cfg", "2"}}),
                               World(engine, {{"seed", "1"}})};
  worlds[2].step(3);
  std::vector<World> copies = worlds;
  CHECK(copies[2].pixels() == worlds[2].pixels());
  for (int step = 0; step < 6; ++step) {
    World::step({&worlds[0], &worlds[1], &worlds[2]}, {1, 2, 3});
    for (int i = 0; i < 3; ++i) CHECK(play(copies[i], {i + 1}) == worlds[i].pixels());
  }
  CHECK(worlds[0].pixels() != worlds[2].pixels());
}

TEST_CASE("forks draw their parent's noise, or that of their own seeds") {
  World world(on_cpu(kTiny), {{"seed", "7"}});
  play(world, {1, 2, 3, 1, 2});
  std::vector<World> twins = world.fork(2), seeded = world.fork(2, 10);
  REQUIRE(twins.size() == 2);
  CHECK(twins[1].seed() == 7);
  CHECK(seeded[1].seed() == 11);
  const Pixels own_noise = play(seeded[1], {1, 2});
  CHECK(play(seeded[0], {1, 2}) != own_noise);
  twins[1].reseed(11);
  CHECK(play(twins[1], {1, 2}) == own_noise);
  CHECK(play(twins[0], {1, 2}) == play(world, {1, 2}));
  CHECK(world.fork(0).empty());
  check_refused("number of forks is -1", [&] { world.fork(-1); });
  check_refused("number of forks is -1", [&] { world.fork(-1, 10); });
}

TEST_CASE("a world that is reset and reseeded is as new") {
  World world(on_cpu(kTiny));
  play(world, {3, 3});
  world.reset();
  world.reseed(5);
  CHECK(world.pixels().empty());
  CHECK(play(world, {1, 2}) == render(Folder(), kTiny, "--frames 2 --actions 1,2 --seed 5"));
}

TEST_CASE("a rollout gives the frames of forks, and leaves its world alone") {
  World world(on_cpu(kTiny));
  world.step(1);
  std::vector<World> seeded = world.fork(2, 10);
  World twin = world;
  const Rollouts tried = world.rollout({{1, "2"}, {3, 3}});
  CHECK(tried.frames == 2);
  CHECK(tried.rewards.empty());
  CHECK(world.rollout({{1}, {1}}, 10).pixels == play(seeded[1], {1}, play(seeded[0], {1})));
  check_refused("at least one candidate", [&] { world.rollout({}); });
  check_refused("candidate 1 has 1 actions", [&] { world.rollout({{1, 2}, {1}}); });
  check_refused("action 4", [&] { world.rollout({{1}, {4}}); });
  CHECK(tried.pixels == play(twin, {3, 3}, play(world, {1, 2})));
}

TEST_CASE("a rollout counts the frames of a short first step") {
  World world(Engine(kWan, {{"device", "cpu"}}), {{"text", "fox"}});
  const Rollouts tried = world.rollout({{0, 0}});
  CHECK(tried.frames == 5);
  CHECK(tried.pixels == play(world, {0, 0}));
}

TEST_CASE("steps and rollouts give what a reward head says") {
  const Engine engine = on_cpu(kRewards);
  CHECK(engine.has_reward_head());
  CHECK(engine.action_dim() == 2);
  World world(engine);
  const std::vector<Action> actions = {"(0.5,1)", "(-1,0)", "(0,2)"};
  const Rollouts tried = world.rollout({{"(0,0)", "(0,0)", "(0,0)"}, actions});
  REQUIRE(tried.rewards.size() == 6);
  CHECK(tried.rewards[0] != tried.rewards[3]);
  for (size_t step = 0; step < actions.size(); ++step) {
    world.step(actions[step]);
    CHECK(world.reward() == tried.rewards[3 + step]);
    CHECK(world.terminated() == tried.terminated.at(3 + step));
  }
}

TEST_CASE("a step of several frames, and a state saved in the middle of one") {
  const Folder folder;
  const Engine engine = on_cpu(kWaypoint);
  CHECK(engine.frames_per_step() == 4);
  World world(engine);
  const Pixels frames = play(world, {"W+mouse(12,0)", 0});
  CHECK(frames == render(folder, kWaypoint, "--frames 8 --actions W+mouse(12,0),idle"));

  const Pixels first =
      render(folder, kWaypoint, "--frames 1 --actions W+mouse(12,0) --save-state @theirs");
  World resumed = World::restore(engine, folder / "theirs");
  resumed.save(folder / "ours");
  CHECK(folder.read("ours") == folder.read("theirs"));
  CHECK(play(resumed, {"idle"}, resumed.pixels()) ==
        Pixels(frames.begin() + std::ssize(first), frames.end()));
}

TEST_CASE("bad input is refused by name, and changes no world") {
  const Folder folder;
  check_refused("pong, ", [] { Engine("ping"); });
  check_refused("'devise'", [] { Engine(kTiny, {{"devise", "cpu"}}); });
  check_refused("auto, cpu, cuda", [] { Engine(kTiny, {{"device", "tpu"}}); });
  check_refused("cuda:200", [] { Engine(kTiny, {{"device", "cuda:200"}}); });
  check_refused("--steps", [] { World(on_cpu(kWaypoint), {{"steps", "2"}}); });

  const Engine engine = on_cpu(kTiny);
  World world(engine), untouched(engine), second(engine), foreign(on_cpu(kTiny));
  check_refused("'frames'", [&] { World(engine, {{"frames", "2"}}); });
  check_refused("seed", [&] { World(engine, {{"seed", "-1"}}); });
  check_refused("action 4", [&] { World::step({&world, &second}, {1, 4}); });
  check_refused("jump", [&] { World::step({&world, &second}, {1, "jump"}); });
  check_refused("an action for each", [&] { World::step({&world, &second}, {1}); });
  for (World* other : {&world, &foreign, static_cast<World*>(nullptr)}) {
    check_refused("one engine", [&] { World::step({&world, other}, {1, 1}); });
  }
  check_refused("12x12x3", [&] { world.prompt(Pixels(100)); });
  check_refused("missing.png", [&] { world.prompt("missing.png"); });
  check_refused("jump", [&] { world.prompt(kClip, "1,jump"); });
  check_refused("missing", [&] { world.save(folder / "missing/state"); });
  world.save(folder / "state");
  check_refused("another model", [&] { World::restore(on_cpu(kWaypoint), folder / "state"); });
  CHECK(world.pixels().empty());
  CHECK(play(world, {1}) == play(untouched, {1}));
  check_refused("action 4", [&] { world.step(4); });
  CHECK(world.pixels() == untouched.pixels());
}

TEST_CASE("a prompt that turns out to be cut off changes no world") {
  const Folder folder;
  std::filesystem::create_directory(folder / "clip");
  render(folder, kTiny, "--frames 9 --scale 1 -o @clip/%d.png");
  std::filesystem::resize_file(folder / "clip/8.png", 60);
  const Engine engine = on_cpu(kTiny);
  World world(engine), untouched(engine);
  check_refused("8.png", [&] { world.prompt(folder / "clip"); });
  CHECK(play(world, {1}) == play(untouched, {1}));
}

TEST_CASE("a prompt's actions that do not line up add a message") {
  const Engine engine = on_cpu(kTiny);
  World world(engine);
  world.prompt(Pixels(size_t{12} * 12 * 3), "1");
  CHECK(engine.messages().size() == 1);
  world.prompt(Pixels(size_t{12} * 12 * 3), "1*5");
  CHECK(engine.messages().back().find("1 frame, but its script has 5") != std::string::npos);
}

TEST_CASE("save replaces no input, and changed weights stop every call") {
  const Folder folder;
  std::filesystem::copy(std::filesystem::path(kTiny).parent_path(), folder / "m");
  std::filesystem::create_hard_link(folder / "m/model.pt", folder / "link");
  World world(on_cpu((folder / "m/config.yaml").c_str()));
  world.prompt(folder / "m/frames.npy");
  for (const char* name : {"m/model.pt", "m/config.yaml", "m/frames.npy", "link"}) {
    const std::string before = folder.read(name);
    check_refused("it is also", [&] { World(world).save(folder / name); });
    CHECK(folder.read(name) == before);
  }
  world.save(folder / "state");

  const std::string state = folder.read("state");
  std::ofstream(folder / "link", std::ios::app) << "more";
  const doctest::Contains changed("model.pt: changed");
  CHECK_THROWS_WITH(world.step(1), changed);
  CHECK_THROWS_WITH(world.prompt(kClip), changed);
  CHECK_THROWS_WITH(world.save(folder / "state"), changed);
  CHECK(folder.read("state") == state);
}

}  // namespace
}  // namespace worldgen::api
