worldgen_add_suite(test_input
  SOURCES test_prompts.cpp test_tensor_files.cpp test_text_files.cpp
  LIBRARIES worldgen_cpu worldgen_input worldgen_output)
