#include "apps/python/gil.h"

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <chrono>

namespace worldgen::python {

std::exception_ptr without_gil(const std::function<void()>& work) {
  std::exception_ptr failure;
  PyThreadState* state = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    // Python is exiting, and is unwinding this daemon thread. Our callers cannot be unwound without
    // the GIL, so the thread waits for the end of the process, as Python 3.14 makes it do.
    while (true) pause();
  }
  return failure;
}

// Only the main thread handles signals. Taking the GIL from a busy thread costs milliseconds.
apps::Interruption signal_check() {
  if (gettid() != getpid()) return [] {};
  using Clock = std::chrono::steady_clock;
  return [last = Clock::now()]() mutable {
    if (Clock::now() - last < std::chrono::milliseconds(50)) return;
    const nanobind::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
    last = Clock::now();
  };
}

}  // namespace worldgen::python
