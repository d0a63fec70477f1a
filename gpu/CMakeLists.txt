# The programs link only the loader. The CUDA back end is a module that it opens on demand.
add_library(worldgen_gpu STATIC driver.cpp loader.cpp lowering/kernel_choice.cpp)
worldgen_configure_target(worldgen_gpu)
target_link_libraries(worldgen_gpu PUBLIC worldgen_core PRIVATE ${CMAKE_DL_LIBS})
set_property(SOURCE loader.cpp PROPERTY COMPILE_DEFINITIONS
  WORLDGEN_MODULE_FROM_PROGRAM="${module_from_program}"
  WORLDGEN_MODULE_FROM_LIBRARY="${module_from_library}")

if(NOT WORLDGEN_CUDA)
  return()
endif()
include(Toolkit.cmake)
if(NOT toolkit_is_usable)
  return()
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
# Older CMake cannot name sm_90a, so the targets are passed as flags.
set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)
worldgen_optimise_by_default(CUDA)
set(cards sm_80,sm_89)
# From PTX alone, B200 and RTX 50 cards compile at each first start, and only with a new driver.
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
  string(APPEND cards ,sm_100,sm_120)
endif()
set(WORLDGEN_CUDA_TARGETS
    "arch=compute_80,code=[${cards},compute_80];arch=compute_90a,code=sm_90a"
    CACHE STRING "nvcc's -gencode values")
list(TRANSFORM WORLDGEN_CUDA_TARGETS PREPEND "-gencode=" OUTPUT_VARIABLE gencode)

add_library(worldgen-cuda MODULE cuda_backend.cpp device.cpp )
worldgen_add_folders(worldgen-cuda runtime lowering kernels/*)
worldgen_configure_target(worldgen-cuda)
set_target_properties(worldgen-cuda PROPERTIES CUDA_RUNTIME_LIBRARY Static CUDA_STANDARD 17)
# Left to itself the compiler might fuse multiplies and adds differently in two tilings of one
# kernel, so kernels ask for each fused one by name.
target_compile_options(worldgen-cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;${gencode}>")
target_include_directories(worldgen-cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(worldgen-cuda PRIVATE worldgen_core ${CMAKE_DL_LIBS})
add_dependencies(worldgen_gpu worldgen-cuda)

# Only the header is needed here; the library is opened when a model needs it.
if(CUDNN_INCLUDE_DIR)
  target_compile_definitions(worldgen-cuda PRIVATE WORLDGEN_HAS_CUDNN)
  target_include_directories(worldgen-cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
  cmake_path(REPLACE_FILENAME CUDNN_INCLUDE_DIR lib OUTPUT_VARIABLE cudnn_folder)
  set_property(SOURCE runtime/cudnn_filter.cpp PROPERTY COMPILE_DEFINITIONS
    WORLDGEN_CUDNN_FOLDER="${cudnn_folder}")
endif()
