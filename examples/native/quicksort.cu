// Each launch partitions one range, and launches itself on both sides of the pivot.
__global__ void part(int *keys, int first, int end) {
    int pivot = keys[(first + end - 1) / 2], low = first, high = end - 1;
    while (low <= high) {
        while (keys[low] < pivot) low++;
        while (keys[high] > pivot) high--;
        if (low > high) break;
        int held = keys[low];
        keys[low++] = keys[high];
        keys[high--] = held;
    }
    if (high > first) part<<<1, 1, 0, cudaStreamFireAndForget>>>(keys, first, high + 1);
    if (low < end - 1) part<<<1, 1, 0, cudaStreamFireAndForget>>>(keys, low, end);
}

__global__ void sort(const int *unsorted, int *keys, int n) {
    if (n > 1) part<<<1, 1>>>(keys, 0, n);
}
