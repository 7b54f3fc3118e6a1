// The shaders beside this file in CUDA, with no checks. Each exported function takes its input,
// its output and a size, and returns when the device has finished.

__global__ void fill_kernel(float *data) {
    unsigned id = blockIdx.x * 256 + threadIdx.x, mixed = id * 2654435761u;
    data[id] = (((mixed ^ (mixed >> 15)) * 2246822519u) >> 8) / 16777216.0f;
}

__global__ void matmul_kernel(const float *x, float *y) {
    __shared__ float left[64][16], right[16][64];
    unsigned n = gridDim.x * 64, top = blockIdx.y * 64, side = blockIdx.x * 64;
    uint3 own = threadIdx;
    float sums[4][4] = {};
    for (unsigned start = 0; start < n; start += 16) {
        for (unsigned i = 0; i < 4; i++) {
            left[own.y + 16 * i][own.x] = x[(top + own.y + 16 * i) * n + start + own.x];
            right[own.y][own.x + 16 * i] = x[(start + own.y) * n + side + own.x + 16 * i];
        }
        __syncthreads();
        for (unsigned k = 0; k < 16; k++)
            for (unsigned i = 0; i < 4; i++)
                for (unsigned j = 0; j < 4; j++)
                    sums[i][j] += left[own.y * 4 + i][k] * right[k][own.x * 4 + j];
        __syncthreads();
    }
    for (unsigned i = 0; i < 4; i++)
        for (unsigned j = 0; j < 4; j++)
            y[(top + own.y * 4 + i) * n + side + own.x * 4 + j] = sums[i][j];
}

__global__ void stencil_kernel(const float *x, float *y) {
    unsigned n = gridDim.x * 32, i = blockIdx.x * 32 + threadIdx.x, j = blockIdx.y * 8 + threadIdx.y;
    unsigned row = j * n;
    float across = x[row + max(i, 1u) - 1] + x[row + i] + x[row + min(i + 1, n - 1)];
    y[row + i] = (across + x[(max(j, 1u) - 1) * n + i] + x[min(j + 1, n - 1) * n + i]) * 0.2f;
}

__global__ void histogram_kernel(const float4 *x, unsigned *y, unsigned n) {
    __shared__ unsigned bins[256];
    bins[threadIdx.x] = 0;
    __syncthreads();
    for (unsigned at = blockIdx.x * 256 + threadIdx.x; at < n; at += gridDim.x * 256) {
        float4 four = x[at];
        float values[] = {four.x, four.y, four.z, four.w};
        for (float value : values) atomicAdd(&bins[unsigned(value * 256)], 1u);
    }
    __syncthreads();
    atomicAdd(&y[threadIdx.x], bins[threadIdx.x]);
}

__global__ void nbody_kernel(const float4 *x, float4 *y, unsigned n) {
    __shared__ float4 tile[256];
    unsigned id = blockIdx.x * 256 + threadIdx.x;
    float4 own = x[id], pull = {};
    for (unsigned start = 0; start < n; start += 256) {
        tile[threadIdx.x] = x[start + threadIdx.x];
        __syncthreads();
        for (unsigned i = 0; i < 256; i++) {
            float4 other = tile[i];
            float3 way = {other.x - own.x, other.y - own.y, other.z - own.z};
            float nearness = rsqrtf(way.x * way.x + way.y * way.y + way.z * way.z + 0.01f);
            float scale = other.w * nearness * nearness * nearness;
            pull = {pull.x + way.x * scale, pull.y + way.y * scale, pull.z + way.z * scale, 0};
        }
        __syncthreads();
    }
    y[id] = pull;
}

extern "C" {
void *allocate(size_t bytes) {
    void *memory = nullptr;
    cudaMalloc(&memory, bytes);
    return memory;
}

int copy(void *to, void *from, size_t bytes) { return cudaMemcpy(to, from, bytes, cudaMemcpyDefault); }

int fill(void *, float *y, unsigned n) {
    fill_kernel<<<n / 256, 256>>>(y);
    return cudaDeviceSynchronize();
}

int matmul(float *x, float *y, unsigned n) {
    matmul_kernel<<<dim3(n / 64, n / 64), dim3(16, 16)>>>(x, y);
    return cudaDeviceSynchronize();
}

int stencil(float *x, float *y, unsigned n) {
    stencil_kernel<<<dim3(n / 32, n / 8), dim3(32, 8)>>>(x, y);
    return cudaDeviceSynchronize();
}

int histogram(float4 *x, unsigned *y, unsigned n) {
    cudaMemsetAsync(y, 0, 256 * sizeof(unsigned));
    histogram_kernel<<<2048, 256>>>(x, y, n / 4);
    return cudaDeviceSynchronize();
}

int nbody(float4 *x, float4 *y, unsigned n) {
    nbody_kernel<<<n / 256, 256>>>(x, y, n);
    return cudaDeviceSynchronize();
}
}
