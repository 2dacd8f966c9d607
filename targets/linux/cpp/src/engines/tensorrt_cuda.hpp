#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>

#include "deployed/errors.hpp"

namespace deployed::gpu {

inline void check(cudaError_t status, const char* doing) {
    if (status != cudaSuccess) {
        throw Error(std::string("CUDA cannot ") + doing + ": " + cudaGetErrorString(status));
    }
}

inline std::shared_ptr<void> device_memory(std::size_t bytes) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes), "allocate memory");
    return {memory, cudaFree};
}

// Page-locked, or else copies would not be asynchronous.
inline std::shared_ptr<void> host_memory(std::size_t bytes) {
    void* memory = nullptr;
    check(cudaMallocHost(&memory, bytes), "allocate page-locked memory");
    return {memory, cudaFreeHost};
}

inline std::shared_ptr<CUstream_st> new_stream() {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    return {stream, cudaStreamDestroy};
}

}  // namespace deployed::gpu
