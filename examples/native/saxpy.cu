__global__ void saxpy(const float *a, const float *x, const float *y, float *z, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) z[i] = *a * x[i] + y[i];
}
