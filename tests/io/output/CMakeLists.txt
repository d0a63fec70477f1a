worldgen_add_suite(test_output
  SOURCES test_files.cpp test_formats.cpp
  LIBRARIES worldgen_output worldgen_input PkgConfig::WORLDGEN_LIBAV)
