// The few file formats that need no library.
#pragma once

#include "deployed/samples.hpp"

// A binary PPM or PGM, or a WAV of 16-bit mono PCM at `rate`.
deployed::Sample read_sample(const std::string& path, int rate);
