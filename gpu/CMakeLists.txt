# The programs link only the loader. It opens the CUDA module that suits the card, on demand.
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
# From PTX alone, B200 and RTX 50 cards compile at each first start, and only with a new driver.
set(newer_cards sm_90)
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
  string(APPEND newer_cards ,sm_100,sm_120)
endif()
set(WORLDGEN_CUDA_TARGETS
    "arch=compute_80,code=sm_80" "arch=compute_89,code=sm_89"
    "arch=compute_90,code=[${newer_cards},compute_90]" "arch=compute_90a,code=sm_90a"
    CACHE STRING "nvcc's -gencode values")

add_library(worldgen_cuda_host OBJECT cuda_backend.cpp device.cpp schedule_runner.cpp
  kernels/gemm/tiling.cpp)
worldgen_add_folders(worldgen_cuda_host runtime lowering)
worldgen_configure_target(worldgen_cuda_host)
target_include_directories(worldgen_cuda_host SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(worldgen_cuda_host PUBLIC worldgen_core ${CMAKE_DL_LIBS})

# Only the header is needed here; the library is opened when a model needs it.
if(CUDNN_INCLUDE_DIR)
  target_compile_definitions(worldgen_cuda_host PRIVATE WORLDGEN_HAS_CUDNN)
  target_include_directories(worldgen_cuda_host SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
  cmake_path(REPLACE_FILENAME CUDNN_INCLUDE_DIR lib OUTPUT_VARIABLE cudnn_folder)
  set_property(SOURCE runtime/cudnn_filter.cpp PROPERTY COMPILE_DEFINITIONS
    WORLDGEN_CUDNN_FOLDER="${cudnn_folder}")
endif()

# The same host code, with the kernels of one `kind` for these -gencode values.
function(worldgen_add_cuda_module name kind gencode)
  file(GLOB kernels CONFIGURE_DEPENDS kernels/*/*.cu kernels/*/${kind}/*.cu)
  add_library(${name} MODULE ${kernels})
  worldgen_configure_target(${name})
  set_target_properties(${name} PROPERTIES CUDA_RUNTIME_LIBRARY Static CUDA_STANDARD 17
                                           DISABLE_PRECOMPILE_HEADERS ON)
  list(TRANSFORM gencode PREPEND "-gencode=")
  # Left to itself the compiler might fuse multiplies and adds differently in two tilings of one
  # kernel, so kernels ask for each fused one by name.
  target_compile_options(${name} PRIVATE --fmad=false ${gencode})
  target_link_libraries(${name} PRIVATE worldgen_cuda_host)
  add_dependencies(worldgen_gpu ${name})
endfunction()

set(for_hopper ${WORLDGEN_CUDA_TARGETS})
set(for_others ${WORLDGEN_CUDA_TARGETS})
list(FILTER for_hopper INCLUDE REGEX 90a)
list(FILTER for_others EXCLUDE REGEX 90a)
if(NOT for_others)
  set(for_others arch=compute_90,code=sm_90)
endif()
worldgen_add_cuda_module(worldgen-cuda warp "${for_others}")
if(for_hopper)
  worldgen_add_cuda_module(worldgen-cuda-hopper warpgroup "${for_hopper}")
  target_compile_definitions(worldgen-cuda-hopper PRIVATE WORLDGEN_HOPPER)
endif()
