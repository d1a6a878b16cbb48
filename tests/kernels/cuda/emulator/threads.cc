// Runs kernels, one block at a time, with a fiber for each thread. Each warp runs as far ahead of
// the others as it can, and blocks run from the last to the first, which exposes missing barriers.
#include "tests/kernels/cuda/emulator/threads.h"

#include <string.h>

#include <algorithm>
#include <map>
#include <mutex>

using namespace emulator;

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

// swapcontext would make a system call each time. These are the registers that x86-64 preserves.
extern "C" void switch_stacks(void **from, void *to);
asm(R"(
  .pushsection .text
switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
  .popsection
)");

namespace {

constexpr int SAVED_REGISTERS = 6, MAX_THREADS = 1024, MAX_LAYERS = 65535;
constexpr int STACK_WORDS = 8192 + 40;  // no power of two, so that the tops share no cache set
constexpr size_t DEFAULT_SHARED_BYTES = 48 << 10;

enum thread_state { READY, AT_WARP, AT_BLOCK, ENDED };

std::mutex one_kernel, limits_lock;
auto &shared_limits = *new std::map<std::pair<int, const void *>, size_t>;  // by GPU and kernel

// Of the block that is running.
const work *body;
alignas(16) void *stacks[MAX_THREADS][STACK_WORDS];
void *stack_pointers[MAX_THREADS], *scheduler, *parts[LANES];
thread_state states[MAX_THREADS];
void (*combiners[LANES])(void *const[LANES]);
int votes, counted_votes;
alignas(16) char shared[MAX_SHARED_BYTES];
size_t shared_size;

void suspend(thread_state state) {
  states[threadIdx.x] = state;
  switch_stacks(&stack_pointers[threadIdx.x], scheduler);
}

void run_thread() {
  (*body)();
  suspend(ENDED);
}

// Until each of its lanes has ended or waits for the block.
void run_warp(unsigned first) {
  for (;;) {
    int met = 0;
    for (unsigned thread = first; thread < std::min(first + LANES, blockDim.x); thread++) {
      if (states[thread] > AT_WARP) continue;
      threadIdx.x = thread;
      switch_stacks(&scheduler, stack_pointers[thread]);
      met += states[thread] == AT_WARP && combiners[thread - first] == combiners[0];
    }
    if (!std::count(states + first, states + first + LANES, AT_WARP)) return;
    emulator_require(met == LANES, "only some lanes reached an instruction for a whole warp");
    combiners[0](parts);
  }
}

void run_block() {
  memset(shared, POISON, shared_size);
  for (unsigned thread = 0; thread < blockDim.x; thread++) {
    void **start = stacks[thread] + STACK_WORDS - 2;
    *start = (void *)run_thread;
    stack_pointers[thread] = start - SAVED_REGISTERS;
    states[thread] = READY;
  }
  while (std::count(states, states + blockDim.x, READY)) {
    votes = 0;
    for (unsigned first = 0; first < blockDim.x; first += LANES) run_warp(first);
    counted_votes = votes;
    std::replace(states, states + blockDim.x, AT_BLOCK, READY);
  }
}

size_t shared_limit(const void *kernel) {
  std::lock_guard hold(limits_lock);
  auto found = shared_limits.find({current_gpu(), kernel});
  return found == shared_limits.end() ? DEFAULT_SHARED_BYTES : found->second;
}

}  // namespace

void emulator::meet_warp(void *part, void (*combine)(void *const[LANES])) {
  parts[threadIdx.x % LANES] = part;
  combiners[threadIdx.x % LANES] = combine;
  suspend(AT_WARP);
}

int emulator::meet_block(bool vote) {
  votes += vote;
  suspend(AT_BLOCK);
  return counted_votes;
}

void *emulator::shared_memory() { return shared; }

bool emulator::is_shared(const void *start, size_t size) {
  return start >= shared && (const char *)start + size <= shared + shared_size;
}

void emulator::launch(const void *kernel, dim3 grid, int threads, size_t shared_bytes,
                      cudaStream_t stream, work thread) {
  emulator_require(gpu_of(stream) == current_gpu(), "a kernel was given another GPU's stream");
  if (threads < 1 || threads > MAX_THREADS || grid.x < 1 || grid.y < 1 || grid.y > MAX_LAYERS ||
      grid.z != 1 || shared_bytes > shared_limit(kernel)) {
    fail(cudaErrorInvalidConfiguration);
    return;
  }
  emulator_record("launch", 0);
  enqueue(stream, [=] {
    std::lock_guard hold(one_kernel);
    gpu_access access;
    body = &thread;
    gridDim = grid;
    blockDim = threads;
    shared_size = shared_bytes;
    for (blockIdx.y = grid.y; blockIdx.y-- > 0;) {
      for (blockIdx.x = grid.x; blockIdx.x-- > 0;) run_block();
    }
  });
}

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute attribute, int value) {
  emulator_require(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize,
                   "this attribute is not emulated");
  if ((size_t)value > MAX_SHARED_BYTES) return fail(cudaErrorInvalidValue);
  std::lock_guard hold(limits_lock);
  shared_limits[{current_gpu(), kernel}] = value;
  return cudaSuccess;
}
