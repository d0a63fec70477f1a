# tests/run.sh makes this environment. Without it the suite is reported as skipped.
set(WORLDGEN_TRAIN_PYTHON ${PROJECT_SOURCE_DIR}/.cache/train/bin/python CACHE FILEPATH
    "A Python with the packages of tests/train/requirements.txt")
add_test(NAME test_train
         COMMAND sh -c [[test -x "$0" || exit 77; exec "$0" "$@"]] ${WORLDGEN_TRAIN_PYTHON}
                 -B -m pytest -q -rs -p no:cacheprovider tests/train
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(test_train PROPERTIES ENVIRONMENT WORLDGEN=$<TARGET_FILE:worldgen>
                                           SKIP_RETURN_CODE 77)
