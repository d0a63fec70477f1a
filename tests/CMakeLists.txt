find_package(doctest REQUIRED)

add_library(worldgen_test_main STATIC main.cpp)
worldgen_configure_target(worldgen_test_main TEST)
target_link_libraries(worldgen_test_main PUBLIC doctest::doctest)

# A doctest program, run from the repository's root so that data paths are relative to it.
function(worldgen_add_suite name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  worldgen_configure_target(${name} TEST)
  target_compile_options(${name} PRIVATE -O1)  # doctest's macros are slow to optimise
  target_link_libraries(${name} PRIVATE worldgen_test_main ${ARG_LIBRARIES})
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

add_subdirectory(core)
add_subdirectory(backend)
add_subdirectory(io/input)
add_subdirectory(io/output)
add_subdirectory(fuzz/replay)
add_subdirectory(apps)
add_subdirectory(train)
