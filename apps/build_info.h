#pragma once

namespace worldgen::apps {

// build_info.cmake writes their values.
extern const char* const kVersion;
extern const char* const kCommit;  // with "-dirty" after uncommitted edits; "unknown" without git
extern const char* const kSourceFolder;
extern const char* const kSourceFromProgram;  // the same, relative to the program's folder

}  // namespace worldgen::apps
