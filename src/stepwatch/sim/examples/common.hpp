// Small helpers that the C++ examples share. Each example is the twin of the Python one beside it.
#pragma once
#include <pto/pto-inst.hpp>

using namespace pto;

using Matrix = GlobalTensor<half, Shape<1, 1, 1, DYNAMIC, DYNAMIC>, Stride<1, 1, 1, DYNAMIC, 1>>;
template <int Rows, int Columns>
using InL1 = Tile<TileType::Mat, half, Rows, Columns, BLayout::ColMajor, DYNAMIC, DYNAMIC, SLayout::RowMajor>;

AICORE inline event_t id(int number) { return static_cast<event_t>(number); }

// Before a loop: its first waits for a free buffer must find their flags set.
AICORE inline void mark_free(pipe_t reader, pipe_t writer, int buffers) {
    for (int each = 0; each < buffers; each++) set_flag(reader, writer, id(each));
}

// After it: a flag left set would release the next launch early.
AICORE inline void clear_free(pipe_t reader, pipe_t writer, int buffers) {
    for (int each = 0; each < buffers; each++) wait_flag(reader, writer, id(each));
}

template <class T> AICORE T placed(int64_t address, int rows, int columns) {
    T tile(rows, columns);
    TASSIGN(tile, address);
    return tile;
}
