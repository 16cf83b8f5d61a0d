// Places tensors that have no memory, and reads an entry's arguments.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>

#include "runtime.hpp"

namespace stepwatch::detail {

std::vector<std::string> tensor_names;

// In the middle of its slot, since a kernel may step back from a pointer.
uintptr_t own_tensor(const char *name) {
    size_t slot = std::find(tensor_names.begin(), tensor_names.end(), name) - tensor_names.begin();
    if (slot == tensor_names.size()) tensor_names.push_back(name);
    return FIRST_SLOT + slot * SLOT_BYTES + SLOT_BYTES / 2;
}

// Scalar code that reads a tensor finds zeros.
bool map_page_of_a_tensor(uintptr_t address) {
    constexpr uintptr_t PAGE = 1 << 16;
    static int pages_left = 1 << 14;
    if (address - FIRST_SLOT >= tensor_names.size() * SLOT_BYTES || !pages_left--) return false;
    void *page = reinterpret_cast<void *>(address / PAGE * PAGE);
    return mmap(page, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == page;
}

void read_argument(const char *name, const char *words, void *to, int type_code) {
    int size = type_code / 4, kind = type_code % 4;
    char *end;
    bool fits = true;
    errno = 0;
    if (kind) {
        __int128 value = *words == '-' ? __int128{strtoll(words, &end, 10)} : __int128{strtoull(words, &end, 10)};
        __int128 least = kind == 1 ? -(__int128{1} << (8 * size - 1)) : 0;
        fits = !errno && value >= least && value < least + (__int128{1} << 8 * size);
        memcpy(to, &value, size);
    } else if (size == sizeof(float)) {
        *static_cast<float *>(to) = strtof(words, &end);
    } else {
        *static_cast<double *>(to) = strtod(words, &end);
    }
    if (fits && end != words && !*end) return;
    std::string wanted = kind ? std::string(kind == 1 ? "a signed" : "an unsigned") + " integer of " + std::to_string(8 * size) + " bits" : "a number";
    throw std::invalid_argument(std::string(name) + " takes " + wanted + ", not " + words);
}

// The words are empty for a tensor of its own, "null", or "[" and its first values with spaces between.
uintptr_t pointer_argument(const char *name, const char *words, int type_code) {
    if (!strcmp(words, "null")) return 0;
    uintptr_t start = own_tensor(name), at = start;
    if (*words && *words != '[') throw std::invalid_argument(std::string(name) + " is a pointer: it takes null, or values such as [0,128]");
    for (auto &value : *words ? split(words + 1, ' ') : std::vector<std::string>()) {
        map_page_of_a_tensor(at);
        read_argument(name, value.c_str(), reinterpret_cast<void *>(at), type_code);
        at += type_code / 4;
    }
    return start;
}

}  // namespace stepwatch::detail
