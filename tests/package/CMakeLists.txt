add_test(NAME test_install COMMAND ${pytest} tests/package/test_install.py
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
# Only `ctest -C release-stage` runs these two.
add_test(NAME test_packages COMMAND ${pytest} tests/package/test_release.py
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} CONFIGURATIONS release-stage)
add_test(NAME test_pip_install COMMAND ${pytest} tests/package/test_wheel.py
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} CONFIGURATIONS release-stage)
set_tests_properties(test_install test_packages test_pip_install PROPERTIES
                     ENVIRONMENT WORLDGEN_BUILD=${PROJECT_BINARY_DIR})
