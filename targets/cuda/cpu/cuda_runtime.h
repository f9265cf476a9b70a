/* Enough of CUDA's runtime to compile NAME.cu as C++ and run its kernels on the CPU, one thread after another. */
#pragma once
#include <cstdlib>
#include <cstring>
#include <utility>

#define __global__
#define __device__

enum cudaError_t { cudaSuccess = 0, cudaErrorInvalidValue = 1, cudaErrorMemoryAllocation = 2, cudaErrorNoDevice = 100 };
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost = 2 };
typedef struct CUstream_st *cudaStream_t;

struct dim3 {
    unsigned x;
    dim3(unsigned size = 1) : x(size) {}
};
static thread_local dim3 blockIdx, threadIdx, blockDim, gridDim;

inline cudaError_t cudaGetDeviceCount(int *count) { return *count = 1, cudaSuccess; }
inline cudaError_t cudaDriverGetVersion(int *version) { return *version = 1, cudaSuccess; }
inline const char *cudaGetErrorString(cudaError_t) { return "out of memory"; }
inline cudaError_t cudaMalloc(void **to, size_t bytes) { return (*to = malloc(bytes)) ? cudaSuccess : cudaErrorMemoryAllocation; }
inline cudaError_t cudaFree(void *memory) { return free(memory), cudaSuccess; }
inline cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind) { return memcpy(to, from, bytes), cudaSuccess; }

template <class... Types, size_t... places>
static void run_thread(void (*kernel)(Types...), void **arguments, std::index_sequence<places...>)
{
    kernel(*static_cast<Types *>(arguments[places])...);
}

template <class... Types>
static cudaError_t cudaLaunchKernel(void (*kernel)(Types...), dim3 grid, dim3 block, void **arguments, size_t, cudaStream_t)
{
    gridDim = grid;
    blockDim = block;
    for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) {
        for (threadIdx.x = 0; threadIdx.x < block.x; threadIdx.x++) run_thread(kernel, arguments, std::index_sequence_for<Types...>());
    }
    return cudaSuccess;
}
