# It shares the trainer's environment. Without that, or without the module, which no sanitized
# build has, the suite is reported as skipped.
set(module none)
if(TARGET worldgen_python)
  set(module $<TARGET_FILE:worldgen_python>)
endif()
add_test(NAME test_python
         COMMAND sh -c [[test -x "$1" -a -e "$0" || exit 77; exec "$@"]] "${module}"
                 ${WORLDGEN_TRAIN_PYTHON} -B -m pytest -q -rs -p no:cacheprovider tests/python
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(test_python PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT
                     "PYTHONPATH=${PROJECT_BINARY_DIR}/python;OMP_NUM_THREADS=1")
