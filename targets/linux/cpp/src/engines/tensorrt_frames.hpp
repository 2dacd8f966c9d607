// Preprocessing of frames that are in CUDA memory.
#pragma once

#include <memory>

#include "fitting.hpp"

namespace deployed::gpu {

std::shared_ptr<void> copy_of(const void* data, std::size_t bytes);

// Every pointer is the GPU's. It returns once the frame has been read.
void fit(const Fitting& fitting, void* stream);

}  // namespace deployed::gpu
