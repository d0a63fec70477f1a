#pragma once

#include <exception>
#include <functional>

#include "apps/api/api_world.h"

namespace worldgen::python {

// Lets other threads run during `work`, and returns what it threw, if anything.
std::exception_ptr without_gil(const std::function<void()>& work);

// What Ctrl-C raises, it throws. It is for use without the GIL, which it takes now and then.
apps::Interruption signal_check();

}  // namespace worldgen::python
