#include "apps/batch/records.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <fstream>
#include <memory>
#include <new>
#include <vector>

#include "apps/runtime/option_table.h"
#include "apps/terminal/json.h"
#include "core/base/error.h"
#include "io/actions/controls_text.h"
#include "io/media/prompt.h"
#include "io/tensors/npy.h"

namespace worldgen::apps {
namespace {

namespace fs = std::filesystem;

constexpr int kRecordVersion = 1;

std::string hex(XXH128_hash_t hash) {
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

// Of the files' names and bytes. Nothing if one is missing or unreadable.
std::optional<std::string> digest_files(const std::vector<fs::path>& files) {
  const std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> state(XXH3_createState(),
                                                                              XXH3_freeState);
  if (!state) throw std::bad_alloc();
  std::vector<char> block(size_t{1} << 16);
  std::string listing;
  for (const fs::path& path : files) {
    std::error_code error;
    if (!fs::is_regular_file(path, error)) return std::nullopt;
    std::ifstream file(path, std::ios::binary);
    XXH3_128bits_reset(state.get());
    while (file) {
      file.read(block.data(), static_cast<std::streamsize>(block.size()));
      XXH3_128bits_update(state.get(), block.data(), static_cast<size_t>(file.gcount()));
    }
    if (!file.eof()) return std::nullopt;
    listing +=
        fmt::format("{}/{}\n", path.filename().string(), hex(XXH3_128bits_digest(state.get())));
  }
  return digest_of(listing);
}

fs::path record_path(const Job& job) {
  constexpr size_t kLongestKept = 200;
  const fs::path first = job.output_names().front();
  const std::string name = first.filename().string();
  return first.parent_path() / ".worldgen" /
         ((name.size() > kLongestKept ? digest_of(name) : name) + ".json");
}

std::optional<std::string> record_text(const Job& job, const std::string& settings) {
  const std::optional<std::string> contents = digest_files(job.files());
  if (!contents) return std::nullopt;
  return json_line({{"version", kRecordVersion}, {"settings", settings}, {"contents", *contents}});
}

// The digests fix what each file is for, except that a lone side file may be actions or attention.
bool has_its_kinds(const Job& job) {
  const auto is_array = [](const fs::path& path) {
    std::string start(io::kNpyMagic.size(), '\0');
    std::ifstream(path).read(start.data(), std::ssize(start));
    return start == io::kNpyMagic;
  };
  return (!job.save_actions || !is_array(*job.save_actions)) &&
         (!job.dump_attention || is_array(*job.dump_attention));
}

}  // namespace

std::string digest_of(std::string_view text) { return hex(XXH3_128bits(text.data(), text.size())); }

std::string digest_of_input(const fs::path& path) {
  const std::optional<std::string> contents = digest_files(io::prompt_files(path));
  if (!contents) {
    throw InputError(
        fmt::format("{}: a job's input must be a readable file or folder", path.string()));
  }
  return *contents;
}

JobDigests::JobDigests(const HostModel& model, const std::string& dtype)
    : model_(model),
      run_(fmt::format("{} {} {}", model.fingerprint(), model.window().value_or(0), dtype)),
      inputs_{{"", "none"}} {}

std::string JobDigests::of(const Job& job) {
  const Sampling& sampling = job.world.sampling;
  std::string text = fmt::format(
      "{} {} {} {} {} {} {} {} {} {} {}", run_, job.frames, job.world.seed, sampling.steps,
      sampling.guidance, commit_name(sampling.commit), actions(*job.actions),
      actions(*job.prompt_actions), input(job.noise), input(job.prompt), input(job.resume));
  if (job.actions_per_frame) text += " per frame";
  if (job.prompt) text += model_.describe(job.prompt_options);
  for (const auto& [at, words] : job.texts.changes) {
    text += fmt::format(" text {} {} {}", job.texts.counts_latents, at, digest_of(words));
  }
  if (job.world.pilot)
    text += fmt::format(" pilot {} {}", job.world.pilot->fingerprint, job.world.temperature);
  if (job.save_state) text += fmt::format(" state {}", job.world.commit_is_default);
  for (const io::OutputSpec& output : job.outputs) {
    if (io::format_of(output.path) == io::Format::kNpy) continue;
    const io::VideoSettings& video = output.video;
    text += fmt::format(" video {} {} {}", video.fps, video.crf.value_or(-1), video.scale);
  }
  return digest_of(text);
}

const std::string& JobDigests::input(const std::optional<fs::path>& path) {
  const fs::path key = path.value_or("");
  std::string& digest = inputs_[key];
  if (digest.empty()) digest = digest_of_input(key);
  return digest;
}

const std::string& JobDigests::actions(const ActionSource& source) {
  std::string& digest = actions_[&source];
  if (!digest.empty()) return digest;
  const std::shared_ptr<const io::ActionSequence> sequence = source.load();
  std::string text;
  for (const io::ActionSequence::Run& run : sequence->runs()) {
    text += fmt::format("{}:{},", run.action().id, uint64_t{run.end});
    if (run.controls != Controls{}) text += io::controls_text(run.controls) + ',';
  }
  return digest = digest_of(text);
}

bool is_recorded(const Job& job, const std::string& settings) {
  std::string line(256, '\0');  // longer than any record
  std::ifstream(record_path(job)).getline(line.data(), static_cast<std::streamsize>(line.size()));
  line.resize(line.find('\0'));
  return line.find(settings) != std::string::npos && has_its_kinds(job) &&
         line == record_text(job, settings);
}

void write_record(const Job& job, const std::string& settings) {
  const fs::path path = record_path(job);
  const std::optional<std::string> text = record_text(job, settings);
  if (!text)
    throw std::runtime_error(fmt::format("{}: cannot read the job's files back", job.place));
  std::error_code error;
  fs::create_directory(path.parent_path(), error);
  // Neither atomic nor synced: a torn record matches nothing, and the job is done again.
  std::ofstream file(path);
  file << *text << '\n';
  file.close();
  if (!file) io::throw_file_error(path, "write");
}

}  // namespace worldgen::apps
