// Loads the cube units' build of the program, and gives it the program's variables as they now are.
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <climits>
#include <map>
#include <stdexcept>

#include "runtime.hpp"

namespace stepwatch::detail {
namespace {

struct Variable {
    char *address;
    size_t size;
};
std::map<uintptr_t, Variable> twins;  // the program's, by the address of the library's

std::map<std::string, Call> &cube_calls() {
    static std::map<std::string, Call> calls;
    return calls;
}

// Clang numbers a file's lambdas, as in "3$_7", and the two builds may have different ones.
std::string key_of(int line, std::string type) {
    for (size_t at; (at = type.find("$_")) != std::string::npos;) {
        size_t first = type.find_last_not_of("0123456789", at - 1) + 1;
        type.erase(first, type.find_first_not_of("0123456789", at + 2) - first);
    }
    return std::to_string(line) + type;
}

bool is_the_users(const std::string &name) {
    for (const char *other : {"stepwatch", "testing", "test_info", "_ZSt", "_ZNSt", "completed.", "@"})
        if (name.find(other) != std::string::npos) return false;
    return name.rfind("__", 0) != 0;
}

// Those that can change. A name that two files use is left with no size.
std::map<std::string, Variable> variables_of(const std::string &path, void *handle) {
    link_map *module;
    dlinfo(handle, RTLD_DI_LINKMAP, &module);
    int descriptor = open(path.c_str(), O_RDONLY);
    auto file = static_cast<char *>(mmap(nullptr, lseek(descriptor, 0, SEEK_END), PROT_READ, MAP_PRIVATE, descriptor, 0));
    if (file == MAP_FAILED) throw std::runtime_error(path + " cannot be read");
    auto header = reinterpret_cast<Elf64_Ehdr *>(file);
    auto sections = reinterpret_cast<Elf64_Shdr *>(file + header->e_shoff);
    std::map<std::string, Variable> found;
    for (auto table = sections; table < sections + header->e_shnum; table++) {
        auto symbols = reinterpret_cast<Elf64_Sym *>(file + table->sh_offset);
        for (size_t i = 0; table->sh_type == SHT_SYMTAB && i < table->sh_size / sizeof *symbols; i++) {
            if (ELF64_ST_TYPE(symbols[i].st_info) != STT_OBJECT || symbols[i].st_shndx >= header->e_shnum) continue;
            std::string section = file + sections[header->e_shstrndx].sh_offset + sections[symbols[i].st_shndx].sh_name;
            std::string name = file + sections[table->sh_link].sh_offset + symbols[i].st_name;
            if ((section != ".data" && section != ".bss") || !is_the_users(name)) continue;
            auto [place, is_new] = found.insert({name, {reinterpret_cast<char *>(module->l_addr + symbols[i].st_value), symbols[i].st_size}});
            if (!is_new) place->second.size = 0;
        }
    }
    return found;
}

// A pointer into the library, as to a kernel, stays: the program's would lead to the vector units' code.
void share(Variable from, Variable to) {
    constexpr size_t LARGEST_TABLE = 1 << 12, WORD = sizeof(void *);
    std::vector<void *> own(to.size <= LARGEST_TABLE ? to.size / WORD : 0);
    if (!own.empty()) memcpy(own.data(), to.address, own.size() * WORD);
    memcpy(to.address, from.address, to.size);
    Dl_info library, target;
    dladdr(to.address, &library);
    for (size_t i = 0; i < own.size(); i++)
        if (own[i] && dladdr(own[i], &target) && target.dli_fbase == library.dli_fbase && (own[i] < to.address || own[i] >= to.address + to.size))
            memcpy(to.address + i * WORD, &own[i], WORD);
    twins[reinterpret_cast<uintptr_t>(to.address)] = from;
}

}  // namespace

bool enrol_for_cube(int line, const char *type, Call call) { return cube_calls().emplace(key_of(line, type), call).second; }

Call cube_build_of(const Launch &launch) {
    char program[PATH_MAX] = {};
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) throw std::runtime_error("/proc/self/exe cannot be read");
    std::string path = std::string(program) + ".cube.so";
    void *library = dlopen(path.c_str(), RTLD_LAZY);
    if (!library) throw std::runtime_error(dlerror());
    auto variables = variables_of(program, dlopen(nullptr, RTLD_LAZY));
    for (auto &[name, own] : variables_of(path, library))
        if (own.size && variables[name].size == own.size) share(variables[name], own);
    Call call = cube_calls()[key_of(launch.line, launch.type)];
    if (!call) throw std::runtime_error("the launch on line " + std::to_string(launch.line) + " must not depend on a unit's macros");
    return call;
}

uintptr_t in_the_program(uintptr_t address) {
    auto after = twins.upper_bound(address);
    if (after == twins.begin()) return address;
    auto &[start, twin] = *--after;
    return address - start < twin.size ? reinterpret_cast<uintptr_t>(twin.address) + address - start : address;
}

}  // namespace stepwatch::detail
