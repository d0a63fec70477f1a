set(build_info ${CMAKE_CURRENT_BINARY_DIR}/build_info.cpp)
add_custom_target(worldgen_build_info
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${build_info} -DVERSION=${PROJECT_VERSION}
          -DSOURCE=${PROJECT_SOURCE_DIR} -DPROGRAM_FOLDER=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/build_info.cmake
  BYPRODUCTS ${build_info}
  VERBATIM)

set(page ${CMAKE_CURRENT_BINARY_DIR}/page.cpp)
set(page_files page.html page.css screen.js controls.js panel.js main.js)
list(TRANSFORM page_files PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/play/page/)
add_custom_command(OUTPUT ${page}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${page} "-DFILES=${page_files}"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/play/page/embed.cmake
  DEPENDS ${page_files} play/page/embed.cmake
  VERBATIM)

add_executable(worldgen
  batch.cpp bench.cpp console.cpp convert.cpp inspect.cpp job.cpp main.cpp model_setup.cpp
  option_table.cpp path_claims.cpp play.cpp process.cpp render.cpp replay.cpp rollout.cpp runner.cpp
  batch/grid.cpp batch/jobs_file.cpp batch/plan.cpp batch/records.cpp batch/report.cpp
  batch/shard.cpp attention_file.cpp
  play/access.cpp play/arena.cpp play/film.cpp play/game.cpp play/messages.cpp play/setup.cpp
  play/site.cpp play/take.cpp play/visitor.cpp play/web_server.cpp play/worker.cpp
  ${build_info} ${page})
worldgen_configure_target(worldgen)
add_dependencies(worldgen worldgen_build_info)
# CLI11 is slow to optimise and runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_include_directories(worldgen SYSTEM PRIVATE ${BEAST_INCLUDE_DIR})
target_link_libraries(worldgen PRIVATE
  worldgen_cpu worldgen_gpu worldgen_input worldgen_output worldgen_quantize CLI11::CLI11
  PkgConfig::XXHASH)
