// The product as a custom call of XLA's, on XLA's threads.
#include <sched.h>

#include <atomic>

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

// The operands are the tensors of a `Product`, empty where it has none, and then its numbers.
extern "C" XLA_FFI_Error* product(XLA_FFI_CallFrame* frame) {
  if (auto* extension = frame->extension_start;
      extension && extension->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata* metadata = ((XLA_FFI_Metadata_Extension*)extension)->metadata;
    metadata->api_version = {
        XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
    metadata->traits = 0;
    return nullptr;
  }
  auto data = [&](int at) {
    auto* buffer = (XLA_FFI_Buffer*)frame->args.args[at];
    return (const float*)(buffer->dims[0] ? buffer->data : nullptr);
  };
  auto* n = (const int32_t*)data(6);
  float* y = (float*)((XLA_FFI_Buffer*)frame->rets.rets[0])->data;
  Product p = {data(0), data(1), data(2), data(3), data(4), data(5), y,
               n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7]};
  if (multiply(p, [=](int64_t count, auto task) { parallel(frame, count, task); })) return nullptr;
  XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr,
                                     "Out of memory.", XLA_FFI_Error_Code_RESOURCE_EXHAUSTED};
  return frame->api->XLA_FFI_Error_Create(&error);
}
