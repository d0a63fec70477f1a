worldgen_add_suite(test_library SOURCES test_library.cpp LIBRARIES worldgen::worldgen)
set_target_properties(test_library PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
target_compile_definitions(test_library PRIVATE "WORLDGEN_PROGRAM=\"$<TARGET_FILE:worldgen>\"")
add_dependencies(test_library worldgen)
