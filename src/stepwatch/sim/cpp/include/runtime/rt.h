#pragma once
#include <cstdint>

inline int32_t rtGetC2cCtrlAddr(uint64_t *address, uint32_t *length) { return *address = *length = 0; }
