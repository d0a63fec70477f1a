#pragma once

#include <string_view>

// Each gives any bytes to a parser, and returns whether they were accepted. It throws if the parser
// does anything but accept them consistently or refuse them with a tidy InputError.
// They run from the repository's root.
namespace worldgen::fuzz {

bool actions(std::string_view input);
bool bundle(std::string_view input);
bool checkpoint(std::string_view input);
bool config(std::string_view input);
bool container(std::string_view input);
bool footage(std::string_view input);
bool jobs(std::string_view input);
bool message(std::string_view input);
bool npy(std::string_view input);
bool safetensors(std::string_view input);
bool state(std::string_view input);
bool text(std::string_view input);

}  // namespace worldgen::fuzz
