# pip has nanobind on the prefix path. For any other build, cmake/setup.sh puts it in .cache.
set(how QUIET)
if(SKBUILD)
  set(how REQUIRED)
endif()
find_package(Python 3.10 ${how} COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  file(GLOB cached ${PROJECT_SOURCE_DIR}/.cache/nanobind/lib/python*/site-packages/nanobind)
  find_package(nanobind CONFIG ${how} PATHS ${cached})
endif()
if(NOT nanobind_FOUND)
  message(STATUS "No nanobind, or no Python 3.10 with its headers: leaving out the Python package")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(worldgen_python NB_SUPPRESS_WARNINGS ${sources})
worldgen_configure_target(worldgen_python)
set_target_properties(worldgen_python PROPERTIES OUTPUT_NAME _native DISABLE_PRECOMPILE_HEADERS ON)
target_link_libraries(worldgen_python PRIVATE worldgen_api)
# So that our names never meet those of PyTorch's copy of fmt.
target_link_options(worldgen_python PRIVATE LINKER:--exclude-libs,ALL)

# PYTHONPATH=build/python gives the package without installing it. The module stays beside the
# program, where it finds the CUDA back end and the bundled configs.
set(package ${PROJECT_BINARY_DIR}/python/worldgen)
file(MAKE_DIRECTORY ${package}/bin)
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py worldgen/*.py*)
foreach(file IN LISTS files)
  file(RELATIVE_PATH link ${package}/../${file}/.. ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  file(CREATE_LINK ${link} ${package}/../${file} SYMBOLIC)
endforeach()
file(CREATE_LINK ../../../worldgen ${package}/bin/worldgen SYMBOLIC)
file(CREATE_LINK ../../_native${NB_SUFFIX} ${package}/_native${NB_SUFFIX} SYMBOLIC)
