set(build_info ${CMAKE_CURRENT_BINARY_DIR}/build_info.cpp)
add_custom_target(worldgen_build_info
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${build_info} -DVERSION=${PROJECT_VERSION}
          -DSOURCE=${PROJECT_SOURCE_DIR} -DPROGRAM_FOLDER=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/build_info.cmake
  BYPRODUCTS ${build_info}
  VERBATIM)

add_executable(worldgen
  batch.cpp bench.cpp console.cpp convert.cpp inspect.cpp job.cpp main.cpp model_setup.cpp
  option_table.cpp path_claims.cpp process.cpp render.cpp rollout.cpp runner.cpp
  batch/grid.cpp batch/jobs_file.cpp batch/plan.cpp batch/records.cpp batch/report.cpp
  batch/shard.cpp attention_file.cpp ${build_info})
worldgen_configure_target(worldgen)
add_dependencies(worldgen worldgen_build_info)
# CLI11 is slow to optimise and runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(worldgen PRIVATE
  worldgen_cpu worldgen_gpu worldgen_input worldgen_output CLI11::CLI11 PkgConfig::XXHASH)
