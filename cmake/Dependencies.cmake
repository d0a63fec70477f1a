# So that what is too old is named now, and not by the compiler some minutes from now.
function(worldgen_require name found oldest remedy)
  if(found VERSION_LESS oldest)
    message(FATAL_ERROR "${name} ${found} is too old: worldgen needs ${oldest} or later. ${remedy}")
  endif()
endfunction()

set(compiler_remedy "Install one, and configure a new build folder with CXX set to it.")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  worldgen_require(GCC ${CMAKE_CXX_COMPILER_VERSION} 11 "${compiler_remedy}")
elseif(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  worldgen_require(Clang ${CMAKE_CXX_COMPILER_VERSION} 14 "${compiler_remedy}")
endif()

if(WORLDGEN_PORTABLE)
  set(portable_prefix ${PROJECT_SOURCE_DIR}/.cache/portable)
  if(NOT EXISTS ${portable_prefix}/ffmpeg.options)
    message(FATAL_ERROR "The static libraries are missing: run cmake/portable-deps.sh first")
  endif()
  list(PREPEND CMAKE_PREFIX_PATH ${portable_prefix})
endif()

# A library that such an installation also has, like Highway, is the one loaded at run time.
if(WORLDGEN_FFMPEG_ROOT)
  set(ENV{PKG_CONFIG_PATH} ${WORLDGEN_FFMPEG_ROOT}/lib/pkgconfig)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
# Prefixed, as a parent project may have a PkgConfig::LIBAV or JPEG of its own.
pkg_check_modules(WORLDGEN_HIGHWAY REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(WORLDGEN_YAML REQUIRED IMPORTED_TARGET yaml-cpp)
pkg_check_modules(WORLDGEN_ZIP REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(WORLDGEN_XXHASH REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(WORLDGEN_STB REQUIRED IMPORTED_TARGET stb)
pkg_check_modules(WORLDGEN_EXIF REQUIRED IMPORTED_TARGET libexif)
pkg_check_modules(WORLDGEN_PNG REQUIRED IMPORTED_TARGET libpng)
pkg_check_modules(WORLDGEN_TIFF REQUIRED IMPORTED_TARGET libtiff-4)
pkg_check_modules(WORLDGEN_UTF8 REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(WORLDGEN_WEBP REQUIRED IMPORTED_TARGET libwebpdemux libwebp)
# Without it, HEIC and AVIF stills are refused. The system's is not static, and its AV1 and HEVC
# libraries would clash with another FFmpeg's.
if(NOT WORLDGEN_PORTABLE AND
   (NOT WORLDGEN_FFMPEG_ROOT OR EXISTS ${WORLDGEN_FFMPEG_ROOT}/lib/pkgconfig/libheif.pc))
  pkg_check_modules(WORLDGEN_HEIF IMPORTED_TARGET libheif)
endif()
pkg_check_modules(WORLDGEN_JPEG REQUIRED IMPORTED_TARGET libturbojpeg)
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)
pkg_check_modules(WORLDGEN_LIBAV REQUIRED IMPORTED_TARGET libavformat libavcodec libswscale libavutil)
if(WORLDGEN_PROGRAM)
  find_package(CLI11 REQUIRED)
  find_path(BEAST_INCLUDE_DIR boost/beast.hpp REQUIRED)
endif()

set(remedy "Debian 12 and Ubuntu 22.04 have one that is new enough.")
worldgen_require("FFmpeg's libavformat" ${WORLDGEN_LIBAV_libavformat_VERSION} 58.76
                 "That is FFmpeg 4.4's; -DWORLDGEN_FFMPEG_ROOT=FOLDER selects another installation.")
worldgen_require(fmt ${fmt_VERSION} 8.1 "${remedy}")
worldgen_require(nlohmann-json ${nlohmann_json_VERSION} 3.10 "${remedy}")
worldgen_require(yaml-cpp ${WORLDGEN_YAML_VERSION} 0.7 "${remedy}")
worldgen_require(xxHash ${WORLDGEN_XXHASH_VERSION} 0.8 "${remedy}")
worldgen_require(Highway ${WORLDGEN_HIGHWAY_VERSION} 0.16 "${remedy}")
if(WORLDGEN_PROGRAM)
  worldgen_require(CLI11 ${CLI11_VERSION} 2.1 "${remedy}")
endif()

# Ubuntu 22.04's Highway is older than any that is tested, so the kernels are tried with it now.
if(WORLDGEN_HIGHWAY_VERSION VERSION_LESS 1.0)
  set(highway_flags "")
  if(WORLDGEN_HIGHWAY_VERSION VERSION_LESS 0.17)
    set(highway_flags -DHWY_EMU128=0) # a target that came later
  endif()
  target_compile_options(PkgConfig::WORLDGEN_HIGHWAY INTERFACE ${highway_flags})
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -I. ${highway_flags}
                          ${WORLDGEN_HIGHWAY_CFLAGS} core/cpu/kernels/kernels.cpp
                  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    worldgen_require(Highway ${WORLDGEN_HIGHWAY_VERSION} 1.0
                     "Build github.com/google/highway, and add its prefix to CMAKE_PREFIX_PATH.")
  endif()
endif()

# Its iconv.h, if it has one, hides the C library's.
if(WORLDGEN_FFMPEG_ROOT AND EXISTS ${WORLDGEN_FFMPEG_ROOT}/lib/libiconv.so)
  target_link_libraries(PkgConfig::WORLDGEN_LIBAV INTERFACE ${WORLDGEN_FFMPEG_ROOT}/lib/libiconv.so)
endif()

if(WORLDGEN_PORTABLE)
  target_link_libraries(PkgConfig::WORLDGEN_ZIP INTERFACE z)
  set_target_properties(PkgConfig::WORLDGEN_PNG PROPERTIES
                        INTERFACE_LINK_LIBRARIES "${portable_prefix}/lib/libpng16.a;z")
  set(WORLDGEN_TIFF_LIBRARIES ${WORLDGEN_TIFF_STATIC_LIBRARIES})
  list(REMOVE_ITEM WORLDGEN_TIFF_LIBRARIES m z pthread stdc++)
  # pkg-config points at the system's shared libraries for these.
  foreach(package WORLDGEN_EXIF WORLDGEN_JPEG WORLDGEN_STB WORLDGEN_TIFF WORLDGEN_UTF8
                  WORLDGEN_WEBP WORLDGEN_XXHASH WORLDGEN_YAML)
    list(TRANSFORM ${package}_LIBRARIES REPLACE ".+" "${portable_prefix}/lib/lib\\0.a"
         OUTPUT_VARIABLE archives)
    set_target_properties(PkgConfig::${package} PROPERTIES INTERFACE_LINK_LIBRARIES "${archives}")
  endforeach()
  target_link_libraries(PkgConfig::WORLDGEN_TIFF INTERFACE z)
endif()
