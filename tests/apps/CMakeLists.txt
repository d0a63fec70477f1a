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
add_test(NAME test_apps COMMAND ${python} -B -m pytest -q -rs -p no:cacheprovider tests/apps
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(test_apps PROPERTIES ENVIRONMENT WORLDGEN=$<TARGET_FILE:worldgen>)
