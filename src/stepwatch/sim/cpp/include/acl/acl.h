// The host's side of a launch. Device memory is the host's, so a kernel can read indices from it.
#pragma once
#include <cstdint>
#include <cstdlib>
#include <cstring>

using aclError = int;
using aclFloat16 = uint16_t;
using aclrtStream = void *;
using aclrtContext = void *;
constexpr aclError ACL_SUCCESS = 0, ACL_ERROR_NONE = 0, ACL_ERROR_BAD_ALLOC = 200000;
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEM_MALLOC_HUGE_ONLY, ACL_MEM_MALLOC_NORMAL_ONLY };
enum aclrtMemcpyKind { ACL_MEMCPY_HOST_TO_HOST, ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST, ACL_MEMCPY_DEVICE_TO_DEVICE };

inline aclError aclInit(const char *) { return ACL_SUCCESS; }
inline aclError aclFinalize() { return ACL_SUCCESS; }
inline aclError aclrtSetDevice(int32_t) { return ACL_SUCCESS; }
inline aclError aclrtResetDevice(int32_t) { return ACL_SUCCESS; }
inline aclError aclrtCreateContext(aclrtContext *context, int32_t) { return *context = nullptr, ACL_SUCCESS; }
inline aclError aclrtDestroyContext(aclrtContext) { return ACL_SUCCESS; }
inline aclError aclrtCreateStream(aclrtStream *stream) { return *stream = nullptr, ACL_SUCCESS; }
inline aclError aclrtDestroyStream(aclrtStream) { return ACL_SUCCESS; }
inline aclError aclrtSynchronizeStream(aclrtStream) { return ACL_SUCCESS; }
inline aclError aclrtSynchronizeDevice() { return ACL_SUCCESS; }

inline aclError aclrtMallocHost(void **memory, size_t size) { return posix_memalign(memory, 512, size) ? ACL_ERROR_BAD_ALLOC : ACL_SUCCESS; }
inline aclError aclrtMalloc(void **memory, size_t size, aclrtMemMallocPolicy) { return aclrtMallocHost(memory, size); }
inline aclError aclrtFree(void *memory) { return std::free(memory), ACL_SUCCESS; }
inline aclError aclrtFreeHost(void *memory) { return aclrtFree(memory); }
inline aclError aclrtMemset(void *to, size_t, int32_t value, size_t size) { return std::memset(to, value, size), ACL_SUCCESS; }
inline aclError aclrtMemcpy(void *to, size_t, const void *from, size_t size, aclrtMemcpyKind) { return std::memmove(to, from, size), ACL_SUCCESS; }
inline aclError aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t size, aclrtMemcpyKind kind, aclrtStream) {
    return aclrtMemcpy(to, room, from, size, kind);
}
