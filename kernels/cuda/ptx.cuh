// All that only nvcc can compile. Each piece has a twin in tests/kernels/cuda/emulator/ptx.cuh.
#ifndef KERNELS_CUDA_PTX_CUH
#define KERNELS_CUDA_PTX_CUH

template <typename... Parameters, typename... Arguments>
void start_kernel(void (*kernel)(Parameters...), dim3 grid, int threads, size_t shared_bytes,
                  cudaStream_t stream, Arguments... arguments) {
  kernel<<<grid, threads, shared_bytes, stream>>>(arguments...);
}

// The block's `shared_bytes`.
__device__ inline void *dynamic_shared_memory() {
  extern __shared__ uint4 shared[];
  return shared;
}

// One instruction, good to 2 units in the last place.
__device__ inline float power_of_two(float exponent) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
  return result;
}

// Starts to fill 16 bytes of shared memory: with `size` bytes of global memory, and then zeros.
__device__ inline void start_copy(void *to, const void *from, int size) {
  asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"((unsigned)__cvta_generic_to_shared(to)),
      "l"(from), "r"(size)
      : "memory");
}

// Those of this thread.
__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Four 8 x 8 matrices of bf16. Lanes 8i to 8i + 7 each give the address of one row of matrix i.
__device__ inline uint4 load_matrices(const void *row) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"((unsigned)__cvta_generic_to_shared(row))
               : "memory");
  return m;
}

__device__ inline uint4 load_matrices_transposed(const void *row) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"((unsigned)__cvta_generic_to_shared(row))
               : "memory");
  return m;
}

// To bf16, with the first in the low half.
__device__ inline unsigned round_pair(const float *pair) {
  unsigned bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(pair[1]), "f"(pair[0]));
  return bits;
}

// Adds a [16, 16] x b [16, 8] to sums of which a thread has two in the upper 8 rows and two below.
__device__ inline void multiply_add(float *upper, float *lower, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

#endif
