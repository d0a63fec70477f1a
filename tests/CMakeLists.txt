find_package(doctest REQUIRED)

add_library(worldgen_test_main STATIC main.cpp)
worldgen_configure_target(worldgen_test_main TEST)
set_target_properties(worldgen_test_main PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
target_link_libraries(worldgen_test_main PUBLIC doctest::doctest)

# A doctest program, run from the repository's root so that data paths are relative to it.
function(worldgen_add_suite name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  worldgen_configure_target(${name} TEST)
  target_compile_options(${name} PRIVATE -O1)  # doctest's macros are slow to optimise
  target_link_libraries(${name} PRIVATE worldgen_test_main ${ARG_LIBRARIES})
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

# The first python3 on the PATH may be one without the distribution's packages.
string(REPLACE ":" ";" folders "$ENV{PATH}")
foreach(folder IN LISTS folders)
  if(NOT WORLDGEN_PYTHON AND EXISTS ${folder}/python3)
    execute_process(COMMAND ${folder}/python3 -c "import numpy, pytest" RESULT_VARIABLE failed
                    OUTPUT_QUIET ERROR_QUIET)
    if(NOT failed)
      set(WORLDGEN_PYTHON ${folder}/python3 CACHE FILEPATH "A Python with pytest and numpy" FORCE)
    endif()
  endif()
endforeach()

# Without such a Python the test fails, saying what is missing.
set(python python3)
if(WORLDGEN_PYTHON)
  set(python ${WORLDGEN_PYTHON})
endif()
set(pytest ${python} -B -m pytest -q -rs -p no:cacheprovider)

add_subdirectory(layout)
add_subdirectory(core)
add_subdirectory(backend)
add_subdirectory(io/input)
add_subdirectory(io/output)
add_subdirectory(fuzz/replay)
add_subdirectory(apps)
add_subdirectory(train)
add_subdirectory(python)
if(WORLDGEN_LIBRARY)
  add_subdirectory(library)
endif()
if(WORLDGEN_INSTALL)
  add_subdirectory(package)
endif()
