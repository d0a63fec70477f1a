add_library(worldgen_input STATIC)
worldgen_add_folders(worldgen_input base tensors actions text hub models state media)
worldgen_configure_target(worldgen_input)
target_link_libraries(worldgen_input
  PUBLIC worldgen_core Threads::Threads nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::WORLDGEN_EXIF PkgConfig::WORLDGEN_LIBAV PkgConfig::WORLDGEN_PNG
          PkgConfig::WORLDGEN_STB PkgConfig::WORLDGEN_TIFF PkgConfig::WORLDGEN_UTF8
          PkgConfig::WORLDGEN_WEBP PkgConfig::WORLDGEN_XXHASH PkgConfig::WORLDGEN_YAML
          PkgConfig::WORLDGEN_ZIP worldgen_cpu)
# The list of models goes into the code as a string, so that no copy of the program lacks it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS hub/catalog.yaml)
file(READ hub/catalog.yaml catalog)
file(CONFIGURE OUTPUT catalog.inc @ONLY CONTENT [[R"yaml(@catalog@)yaml"]])
set_source_files_properties(hub/catalog.cpp PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
if(WORLDGEN_HEIF_FOUND)
  target_link_libraries(worldgen_input PRIVATE PkgConfig::WORLDGEN_HEIF)
  set_source_files_properties(media/heif.cpp PROPERTIES COMPILE_DEFINITIONS WORLDGEN_HAS_HEIF)
endif()

add_library(worldgen_output STATIC)
worldgen_add_folders(worldgen_output output)
worldgen_configure_target(worldgen_output)
target_link_libraries(worldgen_output
  PUBLIC worldgen_input
  PRIVATE PkgConfig::WORLDGEN_JPEG PkgConfig::WORLDGEN_LIBAV PkgConfig::WORLDGEN_STB)
