#include "io/state/bundle.h"

#include <fmt/format.h>
#include <xxhash.h>
#include <zip.h>

#include <ctime>
#include <limits>
#include <memory>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "io/base/document.h"
#include "io/base/file.h"
#include "io/base/limits.h"
#include "io/base/zip_archive.h"
#include "io/models/config.h"

namespace worldgen::io {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 3;  // 2 has texts, and 3 may begin after a clip or a state
constexpr const char* kFormat = "worldgen-bundle";
constexpr const char* kSettingsName = "bundle.json";
constexpr const char* kActionsName = "actions.txt";
constexpr const char* kPictureName = "start.png";
constexpr const char* kTextsName = "texts.json";
constexpr size_t kMaxPictureBytes = 256 * kMiB;
constexpr int kLargestCount = 1'000'000'000;

// The oldest that can hold it.
int version_of(const Bundle& bundle) {
  if (bundle.after_prompt || bundle.after_state) return 3;
  return bundle.texts.empty() ? 1 : 2;
}

std::string settings_text(const Bundle& bundle) {
  using Json = nlohmann::ordered_json;
  Json changes = Json::array();
  for (const auto& [step, sampling] : bundle.sampling) {
    changes.push_back({{"step", step},
                       {"steps", sampling.steps},
                       {"cfg", sampling.guidance},
                       {"commit", kCommitNames.at(static_cast<size_t>(sampling.commit))}});
  }
  // 64-bit numbers are strings, as many JSON readers would round them.
  Json settings = {{"format", kFormat},
                   {"version", version_of(bundle)},
                   {"model", bundle.model},
                   {"fingerprint", bundle.fingerprint},
                   {"device", bundle.device},
                   {"window", bundle.window ? Json(*bundle.window) : Json()},
                   {"seed", std::to_string(bundle.seed)},
                   {"picture", !bundle.picture.empty()},
                   {"frames", bundle.frames},
                   {"fps", bundle.fps},
                   {"checksum", std::to_string(bundle.checksum)},
                   {"sampling", changes}};
  if (version_of(bundle) > 2) {
    settings["after_prompt"] = bundle.after_prompt;
    settings["after_state"] = bundle.after_state;
  }
  const auto& [size, tiny_decoder] = bundle.choices;
  if (size) settings["size"] = size_text(*size);
  if (tiny_decoder) settings["decoder"] = kDecoderNames.at(*tiny_decoder ? 1 : 0);
  return settings.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string texts_text(const Bundle& bundle) {
  nlohmann::json texts = nlohmann::json::array();
  for (const auto& [frame, text] : bundle.texts)
    texts.push_back({{"frame", frame}, {"text", text}});
  return texts.dump(2) + '\n';
}

std::vector<TextChange> read_texts(const Node& list) {
  std::vector<TextChange> texts;
  for (const Node& item : list.items()) {
    const Node& frame = item.at("frame");
    texts.push_back(
        {texts.empty() ? frame.integer(0, 0) : frame.integer(texts.back().at, kLargestCount),
         item.at("text").text()});
  }
  return texts;
}

std::vector<SamplingChange> read_changes(const Node& list) {
  std::vector<SamplingChange> changes;
  for (const Node& item : list.items()) {
    const int64_t step = changes.empty()
                             ? item.at("step").integer(0, 0)
                             : item.at("step").integer(changes.back().step, kLargestCount);
    changes.push_back({step,
                       {static_cast<int>(item.at("steps").integer(1, kMaxSteps)),
                        static_cast<float>(item.at("cfg").number(-kMaxGuidance, kMaxGuidance)),
                        static_cast<Commit>(item.at("commit").choice(kCommitNames))}});
  }
  if (changes.empty()) list.fail("is empty; it needs the settings of step 0");
  return changes;
}

[[noreturn]] void refuse_as_other_file(const fs::path& path) {
  refuse(path, "is not a bundle; download one from the page of worldgen play");
}

void check_zip(bool succeeded) {
  if (!succeeded) throw std::runtime_error("cannot put the bundle together: out of memory");
}

// `bytes` must outlive the archive.
void add_member(zip_t* archive, const char* name, const std::string& bytes) {
  zip_source_t* source = zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
  const zip_int64_t index = source == nullptr ? -1 : zip_file_add(archive, name, source, 0);
  if (index < 0) zip_source_free(source);
  check_zip(index >= 0);
  // A zip file holds local time, so this is noon on 1 January 2000 wherever we run.
  std::tm noon{};
  noon.tm_year = 100;
  noon.tm_mday = 1;
  noon.tm_hour = 12;
  noon.tm_isdst = -1;
  zip_file_set_mtime(archive, static_cast<zip_uint64_t>(index), std::mktime(&noon), 0);
}

}  // namespace

uint64_t extend_checksum(uint64_t checksum, std::span<const uint8_t> pixels) {
  return XXH3_64bits_withSeed(pixels.data(), pixels.size(), checksum);
}

std::string bundle_bytes(const Bundle& bundle) {
  const std::string settings = settings_text(bundle), texts = texts_text(bundle);
  const std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> memory(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  check_zip(memory != nullptr);
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open_from_source(memory.get(), ZIP_TRUNCATE, nullptr), zip_discard);
  check_zip(archive != nullptr);
  zip_source_keep(memory.get());  // closing the archive releases it once

  add_member(archive.get(), kSettingsName, settings);
  add_member(archive.get(), kActionsName, bundle.actions);
  if (version_of(bundle) > 1) add_member(archive.get(), kTextsName, texts);
  if (!bundle.picture.empty()) add_member(archive.get(), kPictureName, bundle.picture);
  check_zip(zip_close(archive.get()) == 0);
  [[maybe_unused]] const zip_t* freed = archive.release();

  zip_stat_t status;
  check_zip(zip_source_stat(memory.get(), &status) == 0 && zip_source_open(memory.get()) == 0);
  std::string bytes(status.size, '\0');
  check_zip(zip_source_read(memory.get(), bytes.data(), bytes.size()) == std::ssize(bytes));
  return bytes;
}

Bundle read_bundle(const fs::path& path) {
  if (!MappedFile(path).bytes().starts_with("PK")) refuse_as_other_file(path);
  const ZipArchive archive(path);
  const std::optional<std::string> settings_name = archive.find_by_suffix(kSettingsName);
  if (!settings_name) refuse_as_other_file(path);
  // Unpacking a bundle and zipping its folder again puts the members inside that folder.
  const std::string folder = settings_name->substr(0, settings_name->rfind('/') + 1);
  const auto member = [&](const char* name, size_t limit) {
    if (archive.size_of(folder + name).value_or(0) > limit) {
      refuse(path, fmt::format("its {} is past the limit of {} MiB", name, limit / kMiB));
    }
    return archive.read(folder + name);
  };

  const Node root = parse_json(member(kSettingsName, kMaxYamlBytes),
                               fmt::format("{}: {}", path.string(), kSettingsName));
  if (root.at("format").text() != kFormat) refuse_as_other_file(path);
  const int64_t version = root.at("version").integer(1, std::numeric_limits<int>::max());
  if (version > kVersion) {
    refuse(path,
           fmt::format("is a bundle of version {}, and this worldgen reads up to {}; update it",
                       version, kVersion));
  }

  Bundle bundle;
  bundle.fingerprint = root.at("fingerprint").text();
  bundle.model = root.at("model").text();
  bundle.device = root.at("device").text();
  if (const Node* window = root.find("window")) {
    bundle.window = static_cast<int>(window->integer(1, kLargestCount));
  }
  if (const Node* size = root.find("size")) {
    bundle.choices.size = parse_size(size->text());
    if (!bundle.choices.size) size->fail(fmt::format("expected {}", kSizeForm));
  }
  if (const Node* decoder = root.find("decoder"))
    bundle.choices.tiny_decoder = decoder->choice(kDecoderNames) == 1;
  if (version > 1) {
    bundle.texts = read_texts(parse_json(member(kTextsName, kMaxDocumentText),
                                         fmt::format("{}: {}", path.string(), kTextsName)));
  }
  if (version > 2) {
    bundle.after_prompt = root.at("after_prompt").boolean();
    bundle.after_state = root.at("after_state").boolean();
  }
  bundle.seed = root.at("seed").unsigned_integer();
  if (root.at("picture").boolean()) {
    bundle.picture = member(kPictureName, kMaxPictureBytes);
    if (bundle.picture.empty()) refuse(path, fmt::format("its {} is empty", kPictureName));
  }
  bundle.sampling = read_changes(root.at("sampling"));
  bundle.actions = member(kActionsName, kMaxActionFileBytes);
  bundle.frames = root.at("frames").integer(1, kLargestCount);
  bundle.fps = root.at("fps").number(kMinFps, kMaxFps);
  bundle.checksum = root.at("checksum").unsigned_integer();
  return bundle;
}

}  // namespace worldgen::io
