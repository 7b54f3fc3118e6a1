kernel void saxpy(constant float *a, global const float *x, global const float *y, global float *z, uint n) {
    size_t i = get_global_id(0);
    if (i < n) z[i] = *a * x[i] + y[i];
}
