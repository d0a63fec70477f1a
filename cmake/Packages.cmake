# The .deb and the tarball, which the `package` target makes.

set(CPACK_GENERATOR TGZ)
find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
if(DPKG_SHLIBDEPS)
  list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_PACKAGE_CONTACT "The worldgen project" CACHE STRING "The .deb's Maintainer")
set(CPACK_PACKAGE_VENDOR worldgen)
set(CPACK_PACKAGE_FILE_NAME worldgen-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DESCRIPTION
"worldgen renders and plays autoregressive diffusion transformers that draw
each frame from an action and the frames before. This package has the program,
the library, and trained sample models.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/DebianLayout.cmake)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
# `git archive` makes a source tarball; CPack's would hold every build folder too.
set(CPACK_SOURCE_GENERATOR "")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION video)
# From what the binaries link. The NVIDIA driver and cuDNN are opened on demand, so they are not
# among them.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
if(TARGET worldgen_library)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
endif()

include(CPack)
