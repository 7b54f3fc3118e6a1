// refine.wgsl in CUDA, in two ways. Each exported function takes memory to work in, its output and
// the radius, and returns when the device has finished.

constexpr unsigned SIDE = 65536, CAPACITY = 1 << 17;

// Calls `launch` on each quarter of a square that needs them.
template <typename Launch>
__device__ void visit(uint3 square, int radius, unsigned *y, Launch launch) {
    __shared__ unsigned inside;
    unsigned item = threadIdx.x, side = SIDE >> square.z;
    if (item == 0) inside = 0;
    __syncthreads();
    int across = square.x + item % 8 * (side - 1) / 7 - SIDE / 2;
    int down = square.y + item / 8 * (side - 1) / 7 - SIDE / 2;
    if (unsigned(across * across) + unsigned(down * down) < radius * radius) atomicAdd(&inside, 1u);
    __syncthreads();
    if (inside % 64 != 0 && side > 8) {
        if (item < 4)
            launch({square.x + item % 2 * (side / 2), square.y + item / 2 * (side / 2), square.z + 1});
    } else if (item == 0) {
        atomicAdd(&y[0], inside * (side / 8) * (side / 8));
    }
    if (item == 0) atomicAdd(&y[1], 1u);
}

__global__ void nested(uint3 square, int radius, unsigned *y) {
    visit(square, radius, y, [=](uint3 quarter) {
        nested<<<1, 64, 0, cudaStreamFireAndForget>>>(quarter, radius, y);
    });
}

struct List {
    unsigned last;
    uint3 squares[CAPACITY];
};

__global__ void generation(List *list, unsigned first, int radius, unsigned *y) {
    visit(list->squares[first + blockIdx.x], radius, y,
          [=](uint3 quarter) { list->squares[atomicAdd(&list->last, 1u) + 1] = quarter; });
}

extern "C" {
int dynamic_parallelism(void *, unsigned *y, unsigned radius) {
    [[maybe_unused]] static int once = cudaDeviceSetLimit(cudaLimitDevRuntimePendingLaunchCount, CAPACITY);
    cudaMemsetAsync(y, 0, 2 * sizeof(unsigned));
    nested<<<1, 64>>>({}, radius, y);
    return cudaDeviceSynchronize();
}

// One launch for each whole generation, whose size the host reads back.
int host_loop(List *list, unsigned *y, unsigned radius) {
    static unsigned *last = nullptr;
    if (!last) cudaMallocHost(&last, sizeof(unsigned));
    cudaMemsetAsync(y, 0, 2 * sizeof(unsigned));
    cudaMemsetAsync(list, 0, sizeof(unsigned) + sizeof(uint3));
    for (unsigned first = 0, end = 1; first < end; first = end, end = *last + 1) {
        generation<<<end - first, 64>>>(list, first, radius, y);
        if (int error = cudaMemcpy(last, list, sizeof(unsigned), cudaMemcpyDeviceToHost)) return error;
    }
    return 0;
}
}
