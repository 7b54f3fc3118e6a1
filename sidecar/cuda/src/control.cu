// The kernels that stand around a segment's own. They move small tensors between mapped host memory
// and the device, keep time, steer a loop, and tell the host that the segment has ended.

typedef unsigned long long u64;

extern "C" __device__ void cudaGraphSetConditional(u64 handle, unsigned value);

struct Clock {
    u64 segment_start;
    u64 step_start;
    // What tenants' kernels have seen of the host's stop flag, spread over the cache.
    alignas(256) unsigned seen[256][8];
};

// Lets the next kernel start early, and waits until the one before has ended.
__device__ void follow() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ u64 now() {
    u64 ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns)::"memory");
    return ns;
}

// One work-item for each word, so that all the reads cross the bus together.
extern "C" __global__ void start(Clock *clock, uint4 *to, const uint4 *from, unsigned words,
                                 unsigned polls) {
    follow();
    unsigned word = blockIdx.x * blockDim.x + threadIdx.x;
    if (word == 0) clock->segment_start = clock->step_start = now();
    if (polls && word < 256) clock->seen[word][0] = 0;
    if (word < words) to[word] = __ldcv(from + word);
}

// Adds a step's time to its total. The time that this takes is left out of the segment's.
extern "C" __global__ void lap(volatile Clock *clock, volatile u64 *total) {
    follow();
    u64 ended = now();
    *total += ended - clock->step_start;
    u64 resumed = now();
    clock->segment_start += resumed - ended;
    clock->step_start = resumed;
}

extern "C" __global__ void steer(volatile Clock *clock, u64 loop, volatile unsigned char *running,
                                 volatile u64 *stop, u64 slice_ns) {
    bool stopped = *stop;
    follow();
    bool in_time = now() - clock->segment_start < slice_ns;
    cudaGraphSetConditional(loop, *running && in_time && !stopped);
}

// One workgroup. The report is the time, then the loop's flag, then a bit that is always set.
extern "C" __global__ void finish(volatile Clock *clock, uint4 *to, const uint4 *from,
                                  unsigned words, volatile unsigned char *running,
                                  volatile u64 *report) {
    follow();
    u64 ns = now() - clock->segment_start;
    for (unsigned word = threadIdx.x; word < words; word += blockDim.x) to[word] = __ldcg(from + word);
    __syncthreads();
    if (threadIdx.x == 0) {
        u64 again = running && *running;
        if (words) __threadfence_system();
        *report = ns << 2 | again << 1 | 1;
    }
}
