#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <map>
#include <sstream>

#include "io/input/document_builder.h"
#include "io/input/limits.h"
#include "io/input/text.h"

namespace worldgen::io {
namespace {

int line_of(const YAML::Mark& mark) { return mark.line + 1; }

class YamlEvents final : public YAML::EventHandler {
 public:
  explicit YamlEvents(DocumentBuilder& builder) : builder_(builder) {}

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    builder_.null(line_of(mark));
    remember(anchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& value) override {
    builder_.scalar(value, line_of(mark));
    remember(anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchored_.find(anchor);
    if (found == anchored_.end()) builder_.fail(line_of(mark), "an alias may not contain itself");
    builder_.copy(found->second, line_of(mark));
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Node::Kind::kList, mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Node::Kind::kMap, mark, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  void open(Node::Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    builder_.open(kind, line_of(mark));
    open_anchors_.push_back(anchor);
  }
  void close() {
    builder_.close();
    remember(open_anchors_.back());
    open_anchors_.pop_back();
  }
  void remember(YAML::anchor_t anchor) {
    if (anchor == YAML::NullAnchor) return;
    builder_.charge(builder_.newest());
    anchored_[anchor] = builder_.newest();
  }

  DocumentBuilder& builder_;
  std::vector<YAML::anchor_t> open_anchors_;
  std::map<YAML::anchor_t, Node> anchored_;
};

// yaml-cpp scans a whole bracketed collection before its first event, so the builder's limits would
// come too late. Brackets in strings and comments count too, hence the slack.
void check_brackets(std::string_view text, const DocumentBuilder& builder) {
  size_t depth = 0, values = 0;
  for (const char c : text) {
    const bool opens = c == '[' || c == '{';
    if (opens) ++depth;
    if ((c == ']' || c == '}') && depth > 0) --depth;
    if (opens || (depth > 0 && (c == ',' || c == ':'))) ++values;
    if (depth > 16 * kMaxDocumentDepth) {
      builder.fail(0, fmt::format("nested more than {} levels deep", kMaxDocumentDepth));
    }
    if (values > kMaxDocumentValues) {
      builder.fail(0, fmt::format("holds more than the limit of {} values", kMaxDocumentValues));
    }
  }
}

// yaml-cpp's own words for this mistake do not mention tabs.
std::string_view tab_hint(std::string_view text) {
  return text.find("\n\t") != std::string_view::npos ? "; indent with spaces, not tabs" : "";
}

}  // namespace

Node read_yaml(const std::filesystem::path& path) {
  return parse_yaml(read_text(path, kMaxYamlBytes), path.string());
}

Node parse_yaml(std::string_view text, const std::string& source) {
  DocumentBuilder builder(source, DocumentBuilder::Syntax::kYaml);
  check_brackets(text, builder);
  // yaml-cpp overlooks an unclosed quote if the text ends in a line break.
  std::istringstream stream(std::string(text.substr(0, text.find_last_not_of(" \t\n") + 1)));
  try {
    YAML::Parser parser(stream);
    YamlEvents events(builder);
    parser.HandleNextDocument(events);
    Node root = builder.finish();
    // A closing "---" makes one empty document, which is harmless.
    if (parser.HandleNextDocument(events) &&
        (!builder.newest().is_null() || parser.HandleNextDocument(events))) {
      builder.fail(builder.newest().line(), "a second YAML document starts here; keep one");
    }
    return root;
  } catch (const YAML::Exception& error) {
    builder.fail(line_of(error.mark),
                 fmt::format("not valid YAML: {}{}", printable(error.msg), tab_hint(text)));
  }
}

}  // namespace worldgen::io
