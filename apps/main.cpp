#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <iostream>
#include <string>
#include <vector>

#include "apps/batch/batch.h"
#include "apps/bench/bench.h"
#include "apps/check/check.h"
#include "apps/convert/convert.h"
#include "apps/eval/eval.h"
#include "apps/hub/models.h"
#include "apps/hub/pull.h"
#include "apps/inspect/inspect.h"
#include "apps/manual/manual.h"
#include "apps/play/play.h"
#include "apps/render/render.h"
#include "apps/runtime/build_info.h"
#include "apps/runtime/bundled.h"
#include "apps/runtime/option_table.h"
#include "core/base/error.h"
#include "io/base/text.h"

namespace worldgen::apps {
namespace {

using Value = const OptionValue&;

// CLI11 only splits the line. Values are read by the code that also reads jobs files.
CLI::Option* add_option(CLI::App& app, std::string_view name, std::string_view placeholder,
                        std::string_view help, const std::function<void(Value)>& set) {
  const std::string flag = fmt::format("--{}", name);
  const CLI::callback_t callback = [flag, set](const CLI::results_t& texts) {
    for (const std::string& text : texts) set({text, flag});
    return true;
  };
  return app.add_option(name == "output" ? "-o," + flag : flag, callback, std::string(help))
      ->type_name(std::string(placeholder))
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

template <typename Options>
void add_table(CLI::App& app, OptionTable<Options> table, Options& options, const char* group) {
  for (const Option<Options>& option : table) {
    add_option(app, option.name, option.placeholder, option.help, [&option, &options](Value v) {
      option.set(options, v);
    })->group(group);
  }
}

// Those of a table's options that a command takes.
template <typename Options>
void add_some(CLI::App& app, OptionTable<Options> table, Options& options, const char* group,
              std::initializer_list<std::string_view> names) {
  for (const Option<Options>& option : table) {
    if (std::ranges::count(names, option.name) > 0)
      add_table<Options>(app, {&option, 1}, options, group);
  }
}

void add_file_argument(CLI::App& app, const char* name, std::filesystem::path& path,
                       const char* help) {
  const CLI::callback_t callback = [name, &path](const CLI::results_t& texts) {
    path = OptionValue{texts.at(0), name}.path();
    return true;
  };
  app.add_option(name, callback, help)->required();
}

void add_console(CLI::App& app, ConsoleOptions& console) {
  app.add_flag("--json", console.json, "Print a summary as JSON on standard output");
  app.add_flag("--quiet", console.quiet, "No progress; only warnings and errors");
}

void add_engine(CLI::App& app, ModelOptions& model, SamplingOptions& sampling,
                DeviceOptions& device) {
  add_table(app, model_options(), model, "Model");
  add_table(app, sampling_options(), sampling, "Sampling");
  add_table(app, device_options(), device, "Device");
}

CLI::Option* add_quantize(CLI::App& app, QuantizeOptions& o, const char* help) {
  CLI::Option* quantize = add_option(app, "quantize", "int4", help,
                                     [&o](Value v) { o.int4 = v.word({"int4"}) == "int4"; });
  add_option(app, "group", "64|128", "Inputs that share a scale and a zero (default 64)",
             [&o](Value v) {
               o.group = std::stoi(v.word({"64", "128"}));
             })
      ->needs(quantize);
  return quantize;
}

void define(CLI::App& app, RenderOptions& o) {
  add_console(app, o.console);
  add_table(app, video_options(), o.job, "Video");
  add_table(app, content_options(), o.job, "Content");
  add_table(app, prompt_options(), o.job.prompt_options, "Content");
  add_table(app, seed_options(), o.job.world, "Content");
  add_option(app, "replay", "FILE", "Render a bundle from worldgen play again", [&o](Value v) {
    o.replay = v.path();
  })->group("Content");
  add_table(app, pilot_options(), o.job.world, "Pilot");
  add_engine(app, o.model, o.job.world.sampling, o.device);
}

void define(CLI::App& app, PlayOptions& o) {
  add_table(app, server_options(), o, "Server");
  add_console(app, o.console);
  add_option(app, "seed", "S", "Every client's first seed (default 0)", [&o](Value v) {
    o.job.world.seed = v.unsigned_integer();
  })->group("Content");
  add_some(app, content_options(), o.job, "Content", {"prompt", "prompt-actions", "resume"});
  add_table(app, prompt_options(), o.job.prompt_options, "Content");
  add_option(app, "text", "TEXT", "Every client's first text, for a Wan model", [&o](Value v) {
    o.job.texts = {v.text};
  })->group("Content");
  add_table(app, pilot_options(), o.job.world, "Pilot");
  add_table(app, video_options().subspan(1), o.job, "Video");  // without --frames
  add_engine(app, o.model, o.job.world.sampling, o.device);
}

void define(CLI::App& app, BatchOptions& o) {
  add_file_argument(app, "JOBS", o.jobs_file, "The YAML jobs file; flags beat its settings");
  add_option(app, "batch", "B", "Most worlds at once (default: memory decides)",
             [&o](Value v) { o.batch = v.integer(1, kMaxWorlds); });
  add_option(app, "shard", "I/N|auto", "Do one share of the jobs; auto asks Slurm or MPI",
             [&o](Value v) { o.shard = v.text; });
  add_option(app, "grid", "FILE", "Also tile the jobs into one video",
             [&o](Value v) { o.grid = v.path(); });
  add_option(app, "report", "FILE", "JSON Lines report (default: JOBS.report.jsonl)",
             [&o](Value v) { o.report = v.path(); });
  app.add_flag("--force", o.force, "Render even the jobs that are already done");
  add_console(app, o.console);
  add_table(app, video_options(), o.job, "Video");
  add_engine(app, o.model, o.job.world.sampling, o.device);
  app.callback([&app, &o] {
    for (const CLI::Option* flag : app.parse_order()) {
      o.flags[flag->get_single_name()] = flag->results().back();
    }
  });
}

void define(CLI::App& app, BenchOptions& o) {
  add_option(app, "batch", "B,B,...", "Numbers of worlds to time (default 1)", [&o](Value v) {
    o.batches.clear();
    for (const std::string& item : CLI::detail::split(v.text, ',')) {
      o.batches.push_back(OptionValue{item, v.place}.integer(1, kMaxWorlds));
    }
  });
  add_option(app, "seconds", "S", "Length of each measurement (default 3)",
             [&o](Value v) { o.seconds = v.number(0, 86'400); });
  app.add_flag("--profile", o.profile, "Also time each kind of operation");
  app.add_flag("--random-weights", o.model.random_weights, "Ignore the config's checkpoint");
  add_quantize(app, o.quantize, "Round the weights to int4 first");
  add_console(app, o.console);
  add_engine(app, o.model, o.world.sampling, o.device);
}

void define(CLI::App& app, EvalOptions& o) {
  add_console(app, o.console);
  add_table(app, eval_options(), o, "Evaluation");
  add_table(app, eval_model_options(), o, "Model");
  add_table(app, sampling_options(), o.world.sampling, "Sampling");
  add_table(app, device_options(), o.device, "Device");
}

void define(CLI::App& app, InspectOptions& o) {
  add_file_argument(app, "FILE", o.file, "A checkpoint, a saved state, or whatever --config takes");
  add_some(app, model_options(), o.model, "Model",
           {"weights", "weights-key", "model-dir", "size", "decoder", "window"});
  add_option(app, "batch", "B", "Estimate the memory of this many worlds (default 1)",
             [&o](Value v) { o.batch = v.integer(1, kMaxWorlds); })
      ->group("Memory");
  add_option(app, "dtype", "TYPE", "In bf16 (default) or fp8 on a GPU, or fp32 on the CPU",
             [&o](Value v) {
               o.formats.dtype = v.word({"fp32", "bf16", "fp8"});
             })
      ->group("Memory");
  add_some(app, device_options(), o.formats, "Memory", {"attention"});
  add_some(app, sampling_options(), o.sampling, "Memory", {"cfg"});
  app.add_flag("--json", o.json, "Print JSON");
}

void define(CLI::App& app, ModelsOptions& o) { app.add_flag("--json", o.json, "Print JSON"); }

void define(CLI::App& app, PullOptions& o) {
  app.add_option("MODEL", o.name, "A name from worldgen models, or OWNER/REPO on Hugging Face")
      ->required();
  add_option(app, "file", "NAME", "Fetch just this file of OWNER/REPO; may be repeated",
             [&o](Value v) { o.files.push_back(v.text); });
  add_console(app, o.console);
}

void define(CLI::App& app, CheckOptions& o) {
  add_option(app, "frames", "N", "Frames to compare (default: those of two steps)",
             [&o](Value v) { o.job.frames = v.integer(1, 1000); });
  add_option(app, "tolerance", "T", "Largest relative difference (default 0.05; 0.25 in fp8)",
             [&o](Value v) { o.tolerance = v.number(0, 1000); });
  app.add_flag("--random-weights", o.model.random_weights, "Ignore the config's checkpoint");
  add_console(app, o.console);
  add_some(app, content_options(), o.job, "Content", {"prompt"});
  add_option(app, "text", "TEXT", "What a Wan model is to show", [&o](Value v) {
    o.job.texts = {v.text};
  })->group("Content");
  add_table(app, seed_options(), o.job.world, "Content");
  add_engine(app, o.model, o.job.world.sampling, o.device);
}

void define(CLI::App& app, ConvertOptions& o) {
  add_option(app, "output", "DIR", "The folder to write", [&o](Value v) {
    o.folder = v.path();
  })->required();
  add_option(app, "pilot", "CONFIG", "Convert this pilot; the model is the world that it plays",
             [&o](Value v) { o.pilot = find_config(v.text, v.path()); });
  app.add_flag("--random-weights", o.model.random_weights, "Ignore the config's checkpoint");
  CLI::Option* quantize = add_quantize(app, o.quantize, "Calibrate, and store int4 weights");
  add_option(app, "calibration-steps", "N", "Model steps to calibrate on (default 16 to 128)",
             [&o](Value v) { o.calibration_steps = v.integer(1, 100'000); })
      ->needs(quantize);
  add_option(app, "threads", "N", "Threads to calibrate on (default: one a core)",
             [&o](Value v) { o.threads = v.integer(1, 1024); });
  add_console(app, o.console);
  // All but the window, which is not a model's to keep.
  add_table(app, model_options().first(model_options().size() - 1), o.model, "Model");
}

[[noreturn]] void refuse_word(const CLI::App& app, const std::string& word,
                              const std::string& help) {
  std::vector<std::string> names;
  for (const CLI::Option* option : app.get_options()) names.push_back(option->get_name());
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  std::erase(names, "");  // of unlisted options
  // Without their dashes, which would make all short options look alike.
  const auto bare = [](std::string_view text) {
    return text.substr(std::min(text.find_first_not_of('-'), text.size()));
  };
  std::vector<std::string_view> known(names.size());
  std::ranges::transform(names, known.begin(), bare);
  const std::string name = word.substr(0, word.find('='));
  std::optional<std::string_view> nearest = io::nearest_word(bare(name), known);
  if (nearest) nearest = *std::ranges::find(names, *nearest, bare);
  throw InputError(fmt::format(
      "{} {}; {}", word.starts_with('-') ? "unknown option" : "unexpected argument",
      io::quote(name),
      nearest && *nearest != name ? fmt::format("did you mean {}?", *nearest) : "see " + help));
}

void check_words(const CLI::App& app) {
  if (!app.remaining().empty()) refuse_word(app, app.remaining().front(), "worldgen --help");
  for (const CLI::App* command : app.get_subcommands()) {
    const std::string name = command->get_name();
    if (!command->remaining().empty()) {
      refuse_word(*command, command->remaining().front(), fmt::format("worldgen {} --help", name));
    }
    if (!app.parse_order().empty()) {
      throw InputError(fmt::format("put {} after the command: worldgen {} [options]",
                                   app.parse_order().front()->get_name(), name));
    }
  }
}

void run(int argc, char** argv) {
  CLI::App app("Renders video with a world model. For example: worldgen --frames 300 -o pong.mp4",
               "worldgen");
  app.set_version_flag("--version", fmt::format("worldgen {} ({})", kVersion, kCommit));
  app.allow_extras()->require_subcommand(0, 1);  // check_words() has the better messages
  app.get_formatter()->column_width(32);

  RenderOptions render;
  BatchOptions batch;
  PlayOptions play;
  BenchOptions bench;
  EvalOptions eval;
  InspectOptions inspect;
  ConvertOptions convert;
  ModelsOptions models;
  PullOptions pull;
  CheckOptions check;
  define(app, render);
  define(*app.add_subcommand("batch", "Render the jobs of a YAML file"), batch);
  define(*app.add_subcommand("play", "Play a world live in the browser"), play);
  define(*app.add_subcommand("bench", "Measure speed and memory"), bench);
  define(*app.add_subcommand("eval", "Score models against true footage"), eval);
  define(*app.add_subcommand("inspect", "Describe a checkpoint, config or saved state"), inspect);
  define(*app.add_subcommand("convert", "Write a model as config.yaml and safetensors"), convert);
  define(*app.add_subcommand("models", "List the supported models, and which are here"), models);
  define(*app.add_subcommand("pull", "Fetch a published model from Hugging Face"), pull);
  define(*app.add_subcommand("check", "Compare a GPU with the CPU, and print versions"), check);
  manual::add_print_option(app);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {  // --help, --version or --print
    app.exit(request);
    return;
  } catch (const CLI::ParseError& error) {
    throw InputError(fmt::format("{}; see worldgen --help", error.what()));
  }
  check_words(app);
  if (app.got_subcommand("batch")) return run_batch(batch);
  if (app.got_subcommand("play")) return run_play(play);
  if (app.got_subcommand("bench")) return run_bench(bench);
  if (app.got_subcommand("eval")) return run_eval(eval);
  if (app.got_subcommand("inspect")) return run_inspect(inspect);
  if (app.got_subcommand("convert")) return run_convert(convert);
  if (app.got_subcommand("models")) return run_models(models);
  if (app.got_subcommand("pull")) return run_pull(pull);
  if (app.got_subcommand("check")) return run_check(check);
  run_render(render);
}

// An output file would otherwise get the number of a closed stream, and with it our messages.
// Writing to the stand-in fails, as it would have.
void fill_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

// A command returns if all went well, and otherwise throws.
int exit_status_of(int argc, char** argv) {
  try {
    fill_closed_streams();
    handle_signals();
    run(argc, argv);
    if (!std::cout.flush() || std::fflush(stdout) != 0) {
      throw std::runtime_error("standard output: cannot write");
    }
    return 0;
  } catch (const Interrupted& stop) {
    print_error(stop.what());
    return 128 + stop.signal();
  } catch (const InputError& error) {
    print_error(error.what());
    return 2;
  } catch (const std::exception&) {
    print_error(message_of(std::current_exception()));
    return 1;
  }
}

}  // namespace
}  // namespace worldgen::apps

int main(int argc, char** argv) { return worldgen::apps::exit_status_of(argc, argv); }
