// Streams, events and graphs. Work runs as late as CUDA allows, in the thread that waits for it,
// so whatever relies on an order that it did not ask for gets wrong numbers.
#include <stdlib.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "tests/kernels/cuda/emulator/runtime.h"

using namespace emulator;

struct CUgraph_st {
  std::vector<work> nodes;
  bool urgent = false;
};

struct CUgraphExec_st : CUgraph_st {};

// Never freed, since events may refer to it.
struct CUstream_st {
  int gpu;
  std::deque<work> queue;
  uint64_t queued = 0, done = 0, polled = 0;
  bool running = false, destroyed = false;
  CUgraph_st *capture = nullptr;
};

// The end of a stream's first `count` pieces of work.
struct point {
  CUstream_st *stream;
  uint64_t count;
};

struct CUevent_st {
  int gpu;
  point recorded;
  std::shared_ptr<std::chrono::steady_clock::time_point> reached_at;
};

namespace {

std::mutex lock;
auto &progress = *new std::condition_variable;
auto &streams = *new std::vector<CUstream_st *>;
thread_local bool in_callback, thread_captures;

CUstream_st *new_stream() {
  std::lock_guard hold(lock);
  return streams.emplace_back(new CUstream_st{current_gpu()});
}

CUstream_st *resolve(cudaStream_t stream) {
  emulator_require(!in_callback, "a host function called CUDA");
  emulator_require(stream && stream != cudaStreamLegacy, "the default stream is not emulated");
  if (stream == cudaStreamPerThread) {
    thread_local std::map<int, CUstream_st *> of_gpu;
    CUstream_st *&own = of_gpu[current_gpu()];
    return own ? own : own = new_stream();
  }
  emulator_require(!stream->destroyed, "a destroyed stream was used");
  return stream;
}

point end_of(cudaStream_t handle) {
  CUstream_st *stream = resolve(handle);
  std::lock_guard hold(lock);
  emulator_require(!stream->capture, "a capturing stream was waited for, polled or given an event");
  return {stream, stream->queued};
}

point point_of(cudaEvent_t event) {
  std::lock_guard hold(lock);
  return event->recorded;
}

void reach(point goal) {
  std::unique_lock hold(lock);
  for (CUstream_st *stream = goal.stream; stream && stream->done < goal.count;) {
    if (stream->running) {
      progress.wait(hold);
      continue;
    }
    work next = std::move(stream->queue.front());
    stream->queue.pop_front();
    stream->running = true;
    hold.unlock();
    next();
    hold.lock();
    stream->running = false;
    stream->done++;
    progress.notify_all();
  }
}

void reach_soon(point goal) {
  std::thread([goal] {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    reach(goal);
  }).detach();
}

cudaError_t wait_for(point goal) {
  emulator_record("wait", 0);
  reach(goal);
  const char *sign = getenv("WEIGHPOINT_EMULATOR_BROKEN");
  return sign && access(sign, F_OK) == 0 ? fail(cudaErrorLaunchFailure) : cudaSuccess;
}

// The first poll of unfinished work finds it so, and sets it going.
cudaError_t poll(point goal) {
  std::lock_guard hold(lock);
  if (!goal.stream || goal.stream->done >= goal.count) return cudaSuccess;
  if (goal.stream->polled < goal.count) {
    goal.stream->polled = goal.count;
    reach_soon(goal);
  }
  return cudaErrorNotReady;
}

}  // namespace

void emulator::enqueue(cudaStream_t handle, work next, bool urgent) {
  CUstream_st *stream = resolve(handle);
  std::lock_guard hold(lock);
  if (stream->capture) {
    stream->capture->nodes.push_back(std::move(next));
    stream->capture->urgent |= urgent;
    return;
  }
  stream->queue.push_back(std::move(next));
  stream->queued++;
  if (urgent) reach_soon({stream, stream->queued});
}

int emulator::gpu_of(cudaStream_t stream) { return resolve(stream)->gpu; }
bool emulator::is_capturing(cudaStream_t stream) { return resolve(stream)->capture; }

void emulator::forbid_during_capture() {
  emulator_require(!in_callback, "a host function called CUDA");
  emulator_require(!thread_captures, "a thread that captures made a call that is unsafe then");
}

void emulator::finish_gpu(int gpu) {
  forbid_during_capture();
  std::vector<point> ends;
  {
    std::lock_guard hold(lock);
    for (CUstream_st *stream : streams) {
      if (stream->gpu == gpu) ends.push_back({stream, stream->queued});
    }
  }
  emulator_record("wait", 0);
  for (point end : ends) reach(end);
}

void emulator_enqueue(cudaStream_t stream, void (*function)(void *), const void *data, size_t size,
                      bool urgent) {
  std::vector<char> copy((const char *)data, (const char *)data + size);
  auto run = [function, copy]() mutable {
    gpu_access access;
    function(copy.data());
  };
  enqueue(stream, run, urgent);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
  emulator_require(flags == cudaStreamNonBlocking, "blocking streams are not emulated");
  *stream = new_stream();
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *lowest, int *highest) {
  *lowest = *highest = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  end_of(stream).stream->destroyed = true;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  forbid_during_capture();
  if (stream != cudaStreamPerThread) emulator_record("stream_wait", 0);
  return wait_for(end_of(stream));
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return poll(end_of(stream)); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  emulator_require(!is_capturing(stream), "a capturing stream waited for an event");
  enqueue(stream, [goal = point_of(event)] { reach(goal); });
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data) {
  auto call = [=] {
    in_callback = true;
    function(data);
    in_callback = false;
  };
  enqueue(stream, call, true);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
  *event = new CUevent_st{current_gpu()};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  emulator_require(!is_capturing(stream), "a capturing stream was given an event");
  auto reached_at = std::make_shared<std::chrono::steady_clock::time_point>();
  enqueue(stream, [=] { *reached_at = std::chrono::steady_clock::now(); });
  point end = end_of(stream);
  emulator_require(event->gpu == end.stream->gpu, "an event was recorded on another GPU's stream");
  std::lock_guard hold(lock);
  event->recorded = end;
  event->reached_at = reached_at;
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t from, cudaEvent_t to) {
  std::lock_guard hold(lock);
  for (point each : {from->recorded, to->recorded}) {
    emulator_require(each.stream && each.stream->done >= each.count,
                     "an event was timed before it was reached");
  }
  *milliseconds =
      std::chrono::duration<float, std::milli>(*to->reached_at - *from->reached_at).count();
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  forbid_during_capture();
  return wait_for(point_of(event));
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  forbid_during_capture();
  return poll(point_of(event));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  emulator_require(mode == cudaStreamCaptureModeThreadLocal, "this capture mode is not emulated");
  if (must_fail(__func__)) return fail(cudaErrorNotSupported);
  emulator_record("capture", 0);
  end_of(stream).stream->capture = new CUgraph_st;
  thread_captures = true;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  emulator_require(thread_captures && is_capturing(stream), "no capture was begun");
  thread_captures = false;
  *graph = resolve(stream)->capture;
  resolve(stream)->capture = nullptr;
  if (!must_fail(__func__)) return cudaSuccess;
  delete *graph;
  *graph = nullptr;
  return fail(cudaErrorStreamCaptureInvalidated);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long) {
  if (must_fail(__func__)) return fail(cudaErrorMemoryAllocation);
  emulator_record("graph_instantiation", 0);
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  emulator_record("graph_launch", 0);
  for (const work &node : executable->nodes) enqueue(stream, node);
  if (executable->urgent) reach_soon(end_of(stream));
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}
