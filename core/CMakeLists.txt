add_library(worldgen_core STATIC
  attention_shares.cpp binary_folder.cpp cost.cpp engine.cpp four_bit.cpp kv_cache.cpp
  operations.cpp ring.cpp state_dict.cpp stored_layers.cpp tensor.cpp
  pilot/decoder.cpp pilot/seat.cpp pilot/spec.cpp
  toy_wm/conditioning.cpp toy_wm/model.cpp toy_wm/random_weights.cpp toy_wm/rotation.cpp
  toy_wm/spec.cpp toy_wm/layout.cpp
  waypoint/autoencoder.cpp waypoint/conditioning.cpp waypoint/model.cpp waypoint/spec.cpp
  waypoint/weights.cpp)
worldgen_configure_target(worldgen_core)
target_include_directories(worldgen_core SYSTEM PUBLIC ${RANDOM123_INCLUDE_DIR})
target_link_libraries(worldgen_core PUBLIC fmt::fmt)

add_subdirectory(cpu)
add_subdirectory(quantize)
