# What `cmake --install` and the packages hold. Layout.cmake names the folders.

# Whole folders, so that a new config or model needs no rule. Configs name their weights as
# ../samples/models/NAME, which stays true.
set(readable FILE_PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
install(DIRECTORY configs DESTINATION ${data_folder} ${readable})
install(DIRECTORY samples/models DESTINATION ${data_folder}/samples ${readable})
install(FILES cmake/copyright DESTINATION ${CMAKE_INSTALL_DOCDIR})

foreach(module worldgen-cuda worldgen-cuda-hopper)
  if(TARGET ${module})
    install(TARGETS ${module} LIBRARY DESTINATION ${module_folder})
  endif()
endforeach()

if(SKBUILD)  # a wheel, whose package folder is the prefix
  install(TARGETS worldgen)
  install(TARGETS worldgen_python LIBRARY DESTINATION .)
  return()
endif()

install(DIRECTORY samples/library DESTINATION ${data_folder}/samples ${readable})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR} ${readable})
install(FILES README.md CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DOCDIR})

if(TARGET worldgen_library)
  include(CMakePackageConfigHelpers)
  set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/worldgen)
  install(TARGETS worldgen_library EXPORT worldgen)
  install(DIRECTORY apps/library/include/ TYPE INCLUDE)
  # The library shows none of its dependencies, so its target is the whole config file.
  install(EXPORT worldgen NAMESPACE worldgen:: FILE worldgenConfig.cmake
          DESTINATION ${package_folder})
  write_basic_package_version_file(worldgenConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${PROJECT_BINARY_DIR}/worldgenConfigVersion.cmake DESTINATION ${package_folder})
endif()

if(NOT TARGET worldgen)
  return()
endif()
install(TARGETS worldgen)

# The program writes these itself, so it must be able to run here.
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  set(formats man bash zsh fish)
  set(names worldgen.1 worldgen _worldgen worldgen.fish)
  set(folders ${CMAKE_INSTALL_MANDIR}/man1 ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
              ${CMAKE_INSTALL_DATADIR}/zsh/site-functions
              ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
  set(pages "")
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/manual)
  foreach(format name folder IN ZIP_LISTS formats names folders)
    set(page ${PROJECT_BINARY_DIR}/manual/${name})
    add_custom_command(OUTPUT ${page} COMMAND worldgen --print ${format} > ${page}
                       DEPENDS worldgen VERBATIM)
    install(FILES ${page} DESTINATION ${folder})
    list(APPEND pages ${page})
  endforeach()
  add_custom_target(worldgen_manual ALL DEPENDS ${pages})
endif()
