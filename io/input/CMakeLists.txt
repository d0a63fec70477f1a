add_library(worldgen_input STATIC
  action_script.cpp image_container.cpp
  action_table.cpp actions.cpp checkpoint.cpp config.cpp document.cpp document_builder.cpp file.cpp
  image.cpp json.cpp model_loader.cpp model_section.cpp npy.cpp pickle.cpp prompt.cpp resize.cpp
  safetensors.cpp state_file.cpp text.cpp torch_archive.cpp video.cpp yaml.cpp zip_archive.cpp
  bundle.cpp controls_text.cpp pilot_loader.cpp waypoint_section.cpp)
worldgen_configure_target(worldgen_input)
target_link_libraries(worldgen_input
  PUBLIC worldgen_core
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::WORLDGEN_LIBAV PkgConfig::WORLDGEN_STB PkgConfig::WORLDGEN_XXHASH
          PkgConfig::WORLDGEN_YAML PkgConfig::WORLDGEN_ZIP)
