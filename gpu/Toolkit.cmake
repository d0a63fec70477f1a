# Finds the CUDA Toolkit and cuDNN's header, and sets toolkit_is_usable. Whatever is wrong with
# them, the build goes on for the CPU.
set(toolkit_is_usable FALSE)
find_package(CUDAToolkit QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "No CUDA Toolkit 12 or later: building for the CPU only")
  return()
endif()
if(CUDAToolkit_VERSION VERSION_LESS 12.0)
  message(WARNING "The CUDA Toolkit of ${CUDAToolkit_NVCC_EXECUTABLE} is ${CUDAToolkit_VERSION}, and "
                  "worldgen needs 12 or later: building for the CPU only. Install a newer one, and "
                  "configure a new build folder with -DCUDAToolkit_ROOT=FOLDER.")
  return()
endif()

# CMake's own test of nvcc is fatal, and remembers a failure. This one is run until it passes.
if(NOT WORLDGEN_NVCC_WORKS)
  set(nvcc ${CUDAToolkit_NVCC_EXECUTABLE})
  if(CMAKE_CUDA_COMPILER)
    set(nvcc ${CMAKE_CUDA_COMPILER})
  endif()
  separate_arguments(flags UNIX_COMMAND "$ENV{CUDAFLAGS} ${CMAKE_CUDA_FLAGS}")
  if(NOT "$ENV{CUDAHOSTCXX}" STREQUAL "")
    list(APPEND flags -ccbin $ENV{CUDAHOSTCXX})
  elseif(CMAKE_CUDA_HOST_COMPILER)
    list(APPEND flags -ccbin ${CMAKE_CUDA_HOST_COMPILER})
  endif()
  set(probe ${CMAKE_CURRENT_BINARY_DIR}/probe.cu)
  file(WRITE ${probe} "#include <functional>\n__global__ void probe() {}\n")
  execute_process(COMMAND ${nvcc} ${flags} -std=c++17 -c ${probe} -o ${probe}.o
                  RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE complaint)
  if(failed)
    string(REGEX MATCH "[^\n]*(error|fatal)[^\n]*" reason "${complaint}")
    message(WARNING "CUDA ${CUDAToolkit_VERSION} rejects the C++ compiler: building for the CPU only.\n"
                    "  ${reason}\n"
                    "Install a newer toolkit; or install a GCC that this one supports, and configure "
                    "again with, for example, -DCMAKE_CUDA_HOST_COMPILER=g++-12.")
    return()
  endif()
  set(WORLDGEN_NVCC_WORKS TRUE CACHE INTERNAL "")
endif()
set(toolkit_is_usable TRUE)

# The toolkit has no cuDNN, but pip installs one with PyTorch.
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NOT CUDNN_INCLUDE_DIR)
  execute_process(COMMAND python3 -c "import nvidia.cudnn as c; print(*c.__path__, sep=';', end='')"
                  OUTPUT_VARIABLE from_pip ERROR_QUIET)
  find_path(CUDNN_INCLUDE_DIR cudnn.h PATHS ${from_pip} PATH_SUFFIXES include NO_DEFAULT_PATH)
endif()
if(NOT CUDNN_INCLUDE_DIR)
  message(WARNING "No cudnn.h: Waypoint, Wan and Matrix-Game will run only on the CPU. Run `pip "
                  "install nvidia-cudnn-cu${CUDAToolkit_VERSION_MAJOR}`, and configure again.")
endif()
