cmake_minimum_required(VERSION 3.22)
project(step_world LANGUAGES CXX)

set(WORLDGEN_URL "" CACHE STRING "A git repository to build worldgen from, if it is not installed")
set(WORLDGEN_TAG main CACHE STRING "Its branch, tag or commit")

if(WORLDGEN_URL)
  include(FetchContent)
  FetchContent_Declare(worldgen GIT_REPOSITORY ${WORLDGEN_URL} GIT_TAG ${WORLDGEN_TAG})
  FetchContent_MakeAvailable(worldgen)
else()
  find_package(worldgen 0.1 REQUIRED)
endif()

add_executable(step_world step_world.cpp)
target_link_libraries(step_world PRIVATE worldgen::worldgen)
