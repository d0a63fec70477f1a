add_library(worldgen_core STATIC)
worldgen_add_folders(worldgen_core base program engine metrics models/*)
worldgen_configure_target(worldgen_core)
target_include_directories(worldgen_core SYSTEM PUBLIC ${RANDOM123_INCLUDE_DIR})
target_link_libraries(worldgen_core PUBLIC fmt::fmt)

add_subdirectory(cpu)
add_subdirectory(quantize)
