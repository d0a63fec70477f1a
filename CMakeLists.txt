cmake_minimum_required(VERSION 3.22)
project(worldgen VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Runs video world models on the CPU or an NVIDIA GPU")

include(CMakeDependentOption)
option(WORLDGEN_CUDA "Build the CUDA back end if a toolkit is found" ON)
option(WORLDGEN_PROGRAM "Build the worldgen program" ${PROJECT_IS_TOP_LEVEL})
cmake_dependent_option(WORLDGEN_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL} WORLDGEN_PROGRAM OFF)
option(WORLDGEN_INSTALL "Add the rules for installing" ${PROJECT_IS_TOP_LEVEL})
option(WORLDGEN_WERROR "Treat warnings in the source as errors" OFF)
option(WORLDGEN_PORTABLE "Link the static libraries of cmake/portable-deps.sh, and strip" OFF)
# Debian's static x264 and the like are not built for use in a shared library.
cmake_dependent_option(WORLDGEN_LIBRARY "Build the library" ON "NOT WORLDGEN_PORTABLE" OFF)
set(WORLDGEN_FFMPEG_ROOT "" CACHE PATH "An FFmpeg installation to use in place of the system's")
set(WORLDGEN_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
# None of these reaches a parent project.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The program and the library find the CUDA module beside themselves.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(cmake/Dependencies.cmake)
include(cmake/Layout.cmake)
include(cmake/Targets.cmake)

add_subdirectory(core)
add_subdirectory(gpu)
add_subdirectory(io)
add_subdirectory(apps)
if(WORLDGEN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
