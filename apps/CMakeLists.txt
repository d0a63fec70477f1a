set(build_info ${CMAKE_CURRENT_BINARY_DIR}/build_info.cpp)
add_custom_target(worldgen_build_info
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${build_info} -DVERSION=${PROJECT_VERSION}
          -DSOURCE=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR}
          -DDATA_FROM_PROGRAM=${data_from_program} -DDATA_FROM_LIBRARY=${data_from_library}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/runtime/build_info.cmake
  BYPRODUCTS ${build_info}
  VERBATIM)

# What the program and the library share. It prints nothing and handles no signal.
add_library(worldgen_runtime STATIC ${build_info})
worldgen_add_folders(worldgen_runtime runtime)
worldgen_configure_target(worldgen_runtime)
add_dependencies(worldgen_runtime worldgen_build_info)
target_link_libraries(worldgen_runtime PUBLIC worldgen_cpu worldgen_gpu worldgen_output)

if(WORLDGEN_LIBRARY)
  add_subdirectory(library)
endif()
if(NOT WORLDGEN_PROGRAM)
  return()
endif()

add_library(worldgen_commands STATIC)
worldgen_add_folders(worldgen_commands
  terminal jobs render batch play bench eval convert inspect hub check)
worldgen_configure_target(worldgen_commands)
target_include_directories(worldgen_commands SYSTEM PUBLIC ${BEAST_INCLUDE_DIR})
target_link_libraries(worldgen_commands
  PUBLIC worldgen_runtime
  PRIVATE worldgen_quantize nlohmann_json::nlohmann_json PkgConfig::WORLDGEN_XXHASH)

set(page ${CMAKE_CURRENT_BINARY_DIR}/page.cpp)
set(page_files page.html page.css screen.js controls.js panel.js main.js)
list(TRANSFORM page_files PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/play/page/)
add_custom_command(OUTPUT ${page}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${page} "-DFILES=${page_files}"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/play/page/embed.cmake
  DEPENDS ${page_files} play/page/embed.cmake
  VERBATIM)

# What includes Beast or CLI11 is slow to compile, so it stays out of what the fuzzers link.
add_executable(worldgen main.cpp ${page})
worldgen_add_folders(worldgen manual play/web)
worldgen_configure_target(worldgen)
# CLI11 is slow to optimise and runs once.
set_source_files_properties(main.cpp manual/manual.cpp PROPERTIES
  COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
target_link_libraries(worldgen PRIVATE worldgen_commands CLI11::CLI11)
