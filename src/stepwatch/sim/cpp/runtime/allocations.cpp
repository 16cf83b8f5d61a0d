// A launched function runs once for each unit, so what it allocates is somewhere else each time.
// The nth block of a size that each unit gets is taken to be the same tensor.
#include <cerrno>
#include <map>
#include <utility>

#include "runtime.hpp"

namespace stepwatch::detail {

bool notes_allocations;

namespace {

struct Allocation {
    size_t size, nth;
};
std::map<uintptr_t, Allocation> allocations;
std::map<size_t, size_t> counts;  // by size, in this unit

void *noted(void *start, size_t size) {
    if (!notes_allocations || !start) return start;
    OurOwnAllocations ours;
    auto at = reinterpret_cast<uintptr_t>(start);
    allocations.erase(allocations.lower_bound(at), allocations.lower_bound(at + size));  // since freed
    allocations[at] = {size, ++counts[size]};
    return start;
}

}  // namespace

void begin_allocations_of_a_unit() { counts.clear(); }

uintptr_t on_every_unit(uintptr_t address) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return address;
    auto &[start, found] = *--after;
    if (address - start >= found.size || tensor_names.size() >= MOST_TENSORS) return address;
    auto name = "allocation " + std::to_string(found.nth) + " of " + std::to_string(found.size) + " bytes";
    return own_tensor(name.c_str()) + address - start;
}

}  // namespace stepwatch::detail

#ifndef __SANITIZE_ADDRESS__  // which brings its own
#pragma GCC visibility push(default)
extern "C" {
using stepwatch::detail::noted;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_memalign(size_t, size_t);

void *malloc(size_t size) noexcept { return noted(__libc_malloc(size), size); }
void *calloc(size_t count, size_t size) noexcept { return noted(__libc_calloc(count, size), count * size); }
void *aligned_alloc(size_t alignment, size_t size) noexcept { return noted(__libc_memalign(alignment, size), size); }
int posix_memalign(void **start, size_t alignment, size_t size) noexcept { return (*start = aligned_alloc(alignment, size)) ? 0 : ENOMEM; }
}
#pragma GCC visibility pop
#endif
