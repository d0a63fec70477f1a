// worldgen._native, which only the package's Python half calls.

#include "apps/python/values.h"
#include "apps/runtime/build_info.h"
#include "core/base/error.h"

NB_MODULE(_native, module) {
  using namespace worldgen;
  namespace nb = nanobind;

  // A daemon thread or a forked process may rightly hold an engine at exit.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& failure, void* /*payload*/) {
    try {
      std::rethrow_exception(failure);
    } catch (const InputError& error) {
      PyErr_SetObject(PyExc_ValueError, python::text_of(error.what()).ptr());
    }
  });
  module.attr("version") = apps::kVersion;
  python::define_engine(module);
  python::define_media(module);
}
