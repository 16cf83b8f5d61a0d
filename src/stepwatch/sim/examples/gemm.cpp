// C = A @ B on the cube units: tiles of C in turn, with two buffers each in L1, L0A and L0B.
#include "common.hpp"

template <int tile_m = 128, int tile_n = 256, int l1_k = 256, int l0_k = 64>
__global__ AICORE void gemm(__gm__ half *a, __gm__ half *b, __gm__ half *c, int64_t m = 1024, int64_t n = 1024, int64_t k = 1024) {
#ifdef __DAV_CUBE__
    constexpr int A1_BYTES = tile_m * l1_k * sizeof(half), B1_BYTES = l1_k * tile_n * sizeof(half);
    mark_free(PIPE_MTE1, PIPE_MTE2, 2);
    mark_free(PIPE_M, PIPE_MTE1, 2);
    mark_free(PIPE_FIX, PIPE_M, 1);
    const int64_t across = (n + tile_n - 1) / tile_n, down = (m + tile_m - 1) / tile_m;
    int slot = 0, side = 0;
    for (int64_t corner = get_block_idx(); corner < across * down; corner += get_block_num()) {
        const int64_t top = corner / across * tile_m, left = corner % across * tile_n;
        const int rows = min(tile_m, m - top), columns = min(tile_n, n - left);
        auto sums = placed<TileAcc<float, tile_m, tile_n, DYNAMIC, DYNAMIC>>(0, rows, columns);
        wait_flag(PIPE_FIX, PIPE_M, EVENT_ID0);
        for (int64_t outer = 0; outer < k; outer += l1_k, slot ^= 1) {
            const int depth = min(l1_k, k - outer);
            auto a1 = placed<InL1<tile_m, l1_k>>(slot * (A1_BYTES + B1_BYTES), rows, depth);
            auto b1 = placed<InL1<l1_k, tile_n>>(slot * (A1_BYTES + B1_BYTES) + A1_BYTES, depth, columns);
            wait_flag(PIPE_MTE1, PIPE_MTE2, id(slot));
            TLOAD(a1, Matrix(a + top * k + outer, {rows, depth}, {k}));
            TLOAD(b1, Matrix(b + outer * n + left, {depth, columns}, {n}));
            set_flag(PIPE_MTE2, PIPE_MTE1, id(slot));

            wait_flag(PIPE_MTE2, PIPE_MTE1, id(slot));
            for (int inner = 0; inner < depth; inner += l0_k, side ^= 1) {
                const int part = min(l0_k, depth - inner);
                auto a0 = placed<TileLeft<half, tile_m, l0_k, DYNAMIC, DYNAMIC>>(side * tile_m * l0_k * sizeof(half), rows, part);
                auto b0 = placed<TileRight<half, l0_k, tile_n, DYNAMIC, DYNAMIC>>(side * l0_k * tile_n * sizeof(half), part, columns);
                wait_flag(PIPE_M, PIPE_MTE1, id(side));
                TEXTRACT(a0, a1, 0, inner);
                TEXTRACT(b0, b1, inner, 0);
                set_flag(PIPE_MTE1, PIPE_M, id(side));

                wait_flag(PIPE_MTE1, PIPE_M, id(side));
                if (outer + inner)
                    TMATMUL_ACC(sums, sums, a0, b0);
                else
                    TMATMUL(sums, a0, b0);
                set_flag(PIPE_M, PIPE_MTE1, id(side));
            }
            set_flag(PIPE_MTE1, PIPE_MTE2, id(slot));
        }
        set_flag(PIPE_M, PIPE_FIX, EVENT_ID0);

        wait_flag(PIPE_M, PIPE_FIX, EVENT_ID0);
        TSTORE(Matrix(c + top * n + left, {rows, columns}, {n}), sums);
        set_flag(PIPE_FIX, PIPE_M, EVENT_ID0);
    }
    clear_free(PIPE_MTE1, PIPE_MTE2, 2);
    clear_free(PIPE_M, PIPE_MTE1, 2);
    clear_free(PIPE_FIX, PIPE_M, 1);
#endif
}
