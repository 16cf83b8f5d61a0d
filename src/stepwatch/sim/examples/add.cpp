// c = a + b on the vector units, with loads and stores hidden behind each other.
#include "common.hpp"

#ifndef TILE
#define TILE 8192
#endif

extern "C" __global__ AICORE void add(__gm__ half *a, __gm__ half *b, __gm__ half *c, int64_t n = 1 << 22, int buffers = 2) {
#ifdef __DAV_VEC__
    using Row = Tile<TileType::Vec, half, 1, TILE, BLayout::RowMajor, DYNAMIC, DYNAMIC>;
    const int64_t unit = get_block_idx() * get_subblockdim() + get_subblockid(), units = get_block_num() * get_subblockdim();
    mark_free(PIPE_V, PIPE_MTE2, buffers);
    mark_free(PIPE_MTE3, PIPE_V, buffers);
    for (int64_t turn = 0, start = unit * TILE; start < n; turn++, start += units * TILE) {
        const int slot = turn % buffers, size = min(TILE, n - start), bytes = TILE * sizeof(half);
        Row x = placed<Row>(3 * slot * bytes, 1, size), y = placed<Row>((3 * slot + 1) * bytes, 1, size);
        Row z = placed<Row>((3 * slot + 2) * bytes, 1, size);

        wait_flag(PIPE_V, PIPE_MTE2, id(slot));
        TLOAD(x, Matrix(a + start, {1, size}));
        TLOAD(y, Matrix(b + start, {1, size}));
        set_flag(PIPE_MTE2, PIPE_V, id(slot));

        wait_flag(PIPE_MTE2, PIPE_V, id(slot));
        wait_flag(PIPE_MTE3, PIPE_V, id(slot));
        TADD(z, x, y);
        set_flag(PIPE_V, PIPE_MTE2, id(slot));
        set_flag(PIPE_V, PIPE_MTE3, id(slot));

        wait_flag(PIPE_V, PIPE_MTE3, id(slot));
        TSTORE(Matrix(c + start, {1, size}), z);
        set_flag(PIPE_MTE3, PIPE_V, id(slot));
    }
    clear_free(PIPE_V, PIPE_MTE2, buffers);
    clear_free(PIPE_MTE3, PIPE_V, buffers);
#endif
}
