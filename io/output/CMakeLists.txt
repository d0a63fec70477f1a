add_library(worldgen_output STATIC
  atomic_file.cpp byte_stream.cpp encoder.cpp name_pattern.cpp npy_sink.cpp output.cpp
  output_pool.cpp palette.cpp picture.cpp png_sink.cpp sink.cpp still_codec.cpp video_sink.cpp)
worldgen_configure_target(worldgen_output)
target_link_libraries(worldgen_output
  PUBLIC worldgen_core Threads::Threads
  PRIVATE worldgen_input PkgConfig::WORLDGEN_JPEG PkgConfig::WORLDGEN_LIBAV PkgConfig::WORLDGEN_STB)
