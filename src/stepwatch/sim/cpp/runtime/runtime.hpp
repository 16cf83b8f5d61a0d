// What the runtime's parts ask of each other.
#pragma once
#include <stepwatch/launch.hpp>
#include <utility>

namespace stepwatch::detail {

// Each tensor that we place has a slot of addresses, with nothing mapped there. recordings.py has these too.
constexpr uintptr_t FIRST_SLOT = uintptr_t{1} << 44, SLOT_BYTES = uintptr_t{1} << 37, MOST_TENSORS = 512;
extern std::vector<std::string> tensor_names;
bool map_page_of_a_tensor(uintptr_t address);

// recorder.cpp: in a forked child, so that a crash or an endless loop ends only that.
extern bool is_recording;
void record_inner_launch(const Launch &launch);
[[noreturn]] void record_launch(const Launch &launch, const std::vector<std::string> &order);

// allocations.cpp
extern bool notes_allocations;
struct OurOwnAllocations {
    bool before = std::exchange(notes_allocations, false);
    ~OurOwnAllocations() { notes_allocations = before; }
};
void begin_allocations_of_a_unit();
uintptr_t on_every_unit(uintptr_t address);

// cube_library.cpp
Call cube_build_of(const Launch &launch);  // throws a std::runtime_error
uintptr_t in_the_program(uintptr_t address);

std::vector<std::string> split(const std::string &text, char separator);

}  // namespace stepwatch::detail
