add_library(worldgen_library SHARED worldgen.cpp)
add_library(worldgen::worldgen ALIAS worldgen_library)
worldgen_configure_target(worldgen_library)
# Users get the public header's folder in place of the source tree.
set_target_properties(worldgen_library PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "")
target_include_directories(worldgen_library PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(worldgen_library INTERFACE cxx_std_17)
target_link_libraries(worldgen_library PRIVATE worldgen_api)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(worldgen_library PRIVATE "LINKER:--version-script=${exports},--as-needed")
# The header only grows, so the SOVERSION stays whatever the release's number.
set_target_properties(worldgen_library PROPERTIES
  OUTPUT_NAME worldgen EXPORT_NAME worldgen VERSION ${PROJECT_VERSION} SOVERSION 0
  LINK_DEPENDS ${exports})
