// Each launch partitions one range, and launches itself on both sides of the pivot.
kernel void part(global int *keys, int first, int end) {
    int pivot = keys[(first + end - 1) / 2], low = first, high = end - 1;
    while (low <= high) {
        while (keys[low] < pivot) low++;
        while (keys[high] > pivot) high--;
        if (low > high) break;
        int held = keys[low];
        keys[low++] = keys[high];
        keys[high--] = held;
    }
    queue_t queue = get_default_queue();
    if (high > first)
        enqueue_kernel(queue, CLK_ENQUEUE_FLAGS_WAIT_KERNEL, ndrange_1D(1), ^{ part(keys, first, high + 1); });
    if (low < end - 1)
        enqueue_kernel(queue, CLK_ENQUEUE_FLAGS_WAIT_KERNEL, ndrange_1D(1), ^{ part(keys, low, end); });
}

kernel void sort(global const int *unsorted, global int *keys, int n) {
    if (n > 1) part(keys, 0, n);
}
