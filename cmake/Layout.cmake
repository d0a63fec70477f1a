# Where files are installed. The code knows only the ways between these folders, so that an
# installation can be moved.
include(GNUInstallDirs)
set(data_folder ${CMAKE_INSTALL_DATADIR}/worldgen)
set(module_folder ${CMAKE_INSTALL_LIBDIR}/worldgen)

file(RELATIVE_PATH data_from_program
     ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/worldgen)
file(RELATIVE_PATH data_from_library
     ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_DATADIR}/worldgen)
file(RELATIVE_PATH module_from_program
     ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/worldgen)
set(module_from_library worldgen)
