add_library(worldgen_cpu STATIC
  attention_stages.cpp cache_layout.cpp codec_runner.cpp cpu_backend.cpp footprint.cpp host.cpp
  image_stages.cpp kernels.cpp linear.cpp retention.cpp thread_pool.cpp token_stages.cpp
  cpu_planner.cpp four_bit_panels.cpp stages.cpp winograd.cpp)
worldgen_configure_target(worldgen_cpu)
# Left to itself the compiler may fuse a multiply and an add in one tile size and not in another,
# and tile sizes follow the thread count.
target_compile_options(worldgen_cpu PRIVATE -ffp-contract=off)
set_target_properties(worldgen_cpu PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
target_link_libraries(worldgen_cpu PUBLIC worldgen_core PRIVATE PkgConfig::WORLDGEN_HIGHWAY Threads::Threads)
# Clang calls libatomic for the thread pool's pairs.
target_link_libraries(worldgen_cpu PRIVATE $<$<CXX_COMPILER_ID:Clang>:atomic>)
# Tracking scopes keeps every vector in memory, which makes products ten times slower still.
if(WORLDGEN_SANITIZE MATCHES address)
  set_source_files_properties(kernels.cpp PROPERTIES
                              COMPILE_OPTIONS -fno-sanitize-address-use-after-scope)
endif()
