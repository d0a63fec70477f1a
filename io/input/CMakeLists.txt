add_library(worldgen_input STATIC
  action_script.cpp action_table.cpp actions.cpp bundle.cpp checkpoint.cpp config.cpp
  controls_text.cpp document.cpp document_builder.cpp file.cpp image.cpp image_container.cpp json.cpp
  model_loader.cpp model_section.cpp npy.cpp pickle.cpp pilot_loader.cpp prompt.cpp resize.cpp
  safetensors.cpp state_file.cpp text.cpp torch_archive.cpp video.cpp video_container.cpp
  waypoint_section.cpp yaml.cpp zip_archive.cpp)
worldgen_configure_target(worldgen_input)
target_link_libraries(worldgen_input
  PUBLIC worldgen_core
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::WORLDGEN_LIBAV PkgConfig::WORLDGEN_STB PkgConfig::WORLDGEN_XXHASH
          PkgConfig::WORLDGEN_YAML PkgConfig::WORLDGEN_ZIP)
