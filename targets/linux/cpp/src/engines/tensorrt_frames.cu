#include "tensorrt_frames.hpp"

#include "tensorrt_cuda.hpp"

namespace deployed::gpu {
namespace {

__global__ void fit_kernel(const Fitting fitting) {
    const int row = blockIdx.y * blockDim.y + threadIdx.y;
    const int column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < fitting.height && column < fitting.width) fit_pixel(fitting, row, column);
}

}  // namespace

std::shared_ptr<void> copy_of(const void* data, std::size_t bytes) {
    auto copy = device_memory(bytes);
    check(cudaMemcpy(copy.get(), data, bytes, cudaMemcpyHostToDevice), "copy a table");
    // The copy may still be under way, and the contexts' streams do not wait for this one.
    check(cudaStreamSynchronize(nullptr), "copy a table");
    return copy;
}

void fit(const Fitting& fitting, void* stream) {
    const auto queue = static_cast<cudaStream_t>(stream);
    const dim3 block(32, 8), grid((fitting.width + 31) / 32, (fitting.height + 7) / 8);
    fit_kernel<<<grid, block, 0, queue>>>(fitting);
    check(cudaGetLastError(), "start preprocessing");
    check(cudaStreamSynchronize(queue), "preprocess a frame");
}

}  // namespace deployed::gpu
