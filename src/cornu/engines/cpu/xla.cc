// The kernels as custom calls of XLA's, on XLA's threads.
#include <sched.h>

#include <atomic>

#include "attention.h"
#include "matmul.h"
#include "xla/ffi/api/c_api.h"

// Tasks that any thread may take. A helper may start when all is over, so the last user frees it.
template <typename Task>
struct Tasks {
  Task task;
  int64_t count;
  std::atomic<int64_t> users, taken{0}, done{0};

  void work() {
    for (int64_t i; (i = taken++) < count; done++) task(i);
  }
  void leave() {
    if (--users == 0) delete this;
  }
  static void help(void* tasks) { ((Tasks*)tasks)->work(), ((Tasks*)tasks)->leave(); }
};

static bool failed(const XLA_FFI_Api* api, XLA_FFI_Error* error) {
  XLA_FFI_Error_Destroy_Args args = {XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
  if (error) api->XLA_FFI_Error_Destroy(&args);
  return error;
}

template <typename Task>
static void parallel(XLA_FFI_CallFrame* frame, int64_t count, Task task) {
  const XLA_FFI_Api* api = frame->api;
  int64_t threads = 1;  // stays so if XLA has no pool
  XLA_FFI_ThreadPool_NumThreads_Args ask = {
      XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE, nullptr, frame->ctx, &threads};
  failed(api, api->XLA_FFI_ThreadPool_NumThreads(&ask));
  auto* tasks = new Tasks<Task>{task, count, {threads = min(threads, count)}};
  XLA_FFI_ThreadPool_Schedule_Args job = {
      XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE, nullptr, frame->ctx, tasks->help, tasks};
  for (int64_t i = 1; i < threads; i++)
    if (failed(api, api->XLA_FFI_ThreadPool_Schedule(&job))) tasks->leave();
  tasks->work();
  while (tasks->done < count) sched_yield();  // only for tasks that are running
  tasks->leave();
}

// Calls `kernel(operand, y, parallel)`, where `operand(i)` is null for an empty one.
template <typename Kernel>
static XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame, Kernel kernel) {
  if (auto* extension = frame->extension_start;
      extension && extension->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata* metadata = ((XLA_FFI_Metadata_Extension*)extension)->metadata;
    metadata->api_version = {
        XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
    metadata->traits = 0;
    return nullptr;
  }
  auto operand = [&](int at) {
    auto* buffer = (XLA_FFI_Buffer*)frame->args.args[at];
    return (const float*)(buffer->dims[0] ? buffer->data : nullptr);
  };
  float* y = (float*)((XLA_FFI_Buffer*)frame->rets.rets[0])->data;
  if (kernel(operand, y, [=](int64_t count, auto task) { parallel(frame, count, task); }))
    return nullptr;
  XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr,
                                     "Out of memory.", XLA_FFI_Error_Code_RESOURCE_EXHAUSTED};
  return frame->api->XLA_FFI_Error_Create(&error);
}

// The operands are the fields of the kernel's struct, with its integers as one vector.
extern "C" XLA_FFI_Error* product(XLA_FFI_CallFrame* frame) {
  return handle(frame, [](auto at, float* y, auto parallel) {
    auto* n = (const int32_t*)at(6);
    return multiply({at(0), at(1), at(2), at(3), at(4), at(5), y,
                     n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7]}, parallel);
  });
}

extern "C" XLA_FFI_Error* attention(XLA_FFI_CallFrame* frame) {
  return handle(frame, [](auto at, float* y, auto parallel) {
    auto* n = (const int32_t*)at(4);
    return attend({at(0), at(1), at(2), (const bool*)at(3), y,
                   n[0], n[1], n[2], n[3], n[4], n[5], *at(5)}, parallel);
  });
}
