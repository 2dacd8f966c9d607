#pragma once

#include <string>

namespace deployed {

std::string read_file(const std::string& path);

// In hexadecimal. It is here so that a board needs no library for it.
std::string sha256(std::string message);

}  // namespace deployed
