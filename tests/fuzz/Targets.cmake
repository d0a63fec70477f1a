# A library for each target, so that a fuzzer builds only what its parser needs.
find_package(PkgConfig REQUIRED)
pkg_check_modules(FUZZ_ZIP REQUIRED IMPORTED_TARGET libzip)

add_library(fuzz_harness STATIC ${CMAKE_CURRENT_LIST_DIR}/harness.cpp)
target_link_libraries(fuzz_harness PUBLIC worldgen_input PRIVATE PkgConfig::FUZZ_ZIP)

set(fuzz_targets actions bundle checkpoint config container footage jobs message npy safetensors
                 state text)
foreach(name IN LISTS fuzz_targets)
  add_library(fuzz_target_${name} STATIC ${CMAKE_CURRENT_LIST_DIR}/targets/${name}.cpp)
  target_link_libraries(fuzz_target_${name} PRIVATE fuzz_harness)
endforeach()
target_link_libraries(fuzz_target_config PRIVATE worldgen_cpu)
target_link_libraries(fuzz_target_jobs PRIVATE worldgen_commands)
target_link_libraries(fuzz_target_message PRIVATE worldgen_commands)
target_link_libraries(fuzz_target_state PRIVATE worldgen_cpu)
