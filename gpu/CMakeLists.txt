add_library(worldgen_gpu STATIC loader.cpp)
worldgen_configure_target(worldgen_gpu)
target_link_libraries(worldgen_gpu PUBLIC worldgen_core PRIVATE ${CMAKE_DL_LIBS})
