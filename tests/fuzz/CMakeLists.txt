# A project of its own, for Clang's libFuzzer; run.sh builds it. replay/ is part of the usual tests.
cmake_minimum_required(VERSION 3.22)
project(worldgen_fuzz LANGUAGES C CXX)

set(CMAKE_BUILD_TYPE Release CACHE STRING "")
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -gline-tables-only")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options(-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(-fsanitize=address,undefined,fuzzer)

set(WORLDGEN_CUDA OFF CACHE BOOL "")
set(WORLDGEN_PROGRAM ON CACHE BOOL "" FORCE)
set(WORLDGEN_TESTS OFF CACHE BOOL "")
add_subdirectory(../.. worldgen EXCLUDE_FROM_ALL)
# Arithmetic has no branches to find, and one instruction set is enough.
target_compile_options(worldgen_cpu PRIVATE -fno-sanitize=fuzzer-no-link)
target_compile_definitions(worldgen_cpu PRIVATE HWY_COMPILE_ONLY_STATIC)

include(Targets.cmake)
foreach(name IN LISTS fuzz_targets)
  add_executable(fuzz_${name} entry.cpp)
  target_compile_definitions(fuzz_${name} PRIVATE FUZZ_TARGET=${name})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_target_${name} fuzz_harness)
endforeach()
