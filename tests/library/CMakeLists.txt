worldgen_add_suite(test_library SOURCES test_library.cpp LIBRARIES worldgen::worldgen)
target_compile_definitions(test_library PRIVATE "WORLDGEN_PROGRAM=\"$<TARGET_FILE:worldgen>\"")
add_dependencies(test_library worldgen)
