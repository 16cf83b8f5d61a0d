// Flash attention with square tiles, for lengths that they divide. attention.py explains its slots.
#include "common.hpp"

constexpr int SIZE = 128, TILE_BYTES = SIZE * SIZE * sizeof(half);
enum { SCORES_READY, WEIGHTS_READY, PARTIAL_READY };

AICORE inline void set_cross(pipe_t pipe, int flag) { ffts_cross_core_sync(pipe, 1 | 2 << 4 | flag << 8); }
AICORE inline Matrix rows_of(__gm__ half *start, int rows = SIZE) { return Matrix(start, {rows, SIZE}, {SIZE}); }

#ifdef __DAV_CUBE__
class Unit {
    using Square = InL1<SIZE, SIZE>;
    using Transposed = Tile<TileType::Mat, half, SIZE, SIZE, BLayout::RowMajor, SIZE, SIZE, SLayout::ColMajor>;
    static constexpr int Q_FLAG = 2;
    int side = 1;

    AICORE static Square in_l1(int place) { return placed<Square>(place * TILE_BYTES, SIZE, SIZE); }

    template <class Right> AICORE void multiply(Square a1, Right b1, __gm__ half *to) {
        auto a0 = placed<TileLeft<half, SIZE, SIZE, DYNAMIC, DYNAMIC>>(side * TILE_BYTES, SIZE, SIZE);
        auto b0 = placed<TileRight<half, SIZE, SIZE, DYNAMIC, DYNAMIC>>(side * TILE_BYTES, SIZE, SIZE);
        auto c0 = placed<TileAcc<float, SIZE, SIZE, DYNAMIC, DYNAMIC>>(side * 2 * TILE_BYTES, SIZE, SIZE);
        set_flag(PIPE_MTE2, PIPE_MTE1, id(side));

        wait_flag(PIPE_MTE2, PIPE_MTE1, id(side));
        wait_flag(PIPE_M, PIPE_MTE1, id(side));
        TMOV(a0, a1);
        TMOV(b0, b1);
        set_flag(PIPE_MTE1, PIPE_MTE2, id(side));
        set_flag(PIPE_MTE1, PIPE_M, id(side));

        wait_flag(PIPE_MTE1, PIPE_M, id(side));
        wait_flag(PIPE_FIX, PIPE_M, id(side));
        TMATMUL(c0, a0, b0);
        set_flag(PIPE_M, PIPE_MTE1, id(side));
        set_flag(PIPE_M, PIPE_FIX, id(side));

        wait_flag(PIPE_M, PIPE_FIX, id(side));
        TSTORE(rows_of(to), c0);
        set_flag(PIPE_FIX, PIPE_M, id(side));
    }

  public:
    AICORE void open() {
        mark_free(PIPE_MTE1, PIPE_MTE2, 3);
        mark_free(PIPE_M, PIPE_MTE1, 2);
        mark_free(PIPE_FIX, PIPE_M, 2);
    }

    AICORE void begin(__gm__ half *q) {
        wait_flag(PIPE_MTE1, PIPE_MTE2, id(Q_FLAG));
        TLOAD(in_l1(0), rows_of(q));  // the flag for the first K covers this load too
    }

    AICORE void score(int, __gm__ half *k, __gm__ half *scores, __gm__ half *) {
        Square k1 = in_l1(2 + 2 * (side ^= 1));
        Transposed turned;
        TRESHAPE(turned, k1);
        wait_flag(PIPE_MTE1, PIPE_MTE2, id(side));
        TLOAD(k1, rows_of(k));
        multiply(in_l1(0), turned, scores);
        set_cross(PIPE_FIX, SCORES_READY);
    }

    AICORE void gather(int, __gm__ half *v, __gm__ half *weights, __gm__ half *partial) {
        Square p1 = in_l1(1 + 2 * (side ^= 1)), v1 = in_l1(2 + 2 * side);
        wait_flag(PIPE_MTE1, PIPE_MTE2, id(side));
        TLOAD(v1, rows_of(v));
        wait_flag_dev(WEIGHTS_READY);
        TLOAD(p1, rows_of(weights));
        multiply(p1, v1, partial);
        set_cross(PIPE_FIX, PARTIAL_READY);
    }

    AICORE void finish(__gm__ half *) {
        set_flag(PIPE_MTE1, PIPE_MTE2, id(Q_FLAG));
    }

    AICORE void close() {
        clear_free(PIPE_MTE1, PIPE_MTE2, 3);
        clear_free(PIPE_M, PIPE_MTE1, 2);
        clear_free(PIPE_FIX, PIPE_M, 2);
    }
};
#else
// Keeps each row's largest score and its sum of weights, and rescales as the largest grows.
class Unit {
    static constexpr int ROWS = SIZE / 2, NARROW = TILE_BYTES / 2;
    template <class T> using Rows = Tile<TileType::Vec, T, ROWS, SIZE, BLayout::RowMajor, DYNAMIC, DYNAMIC>;
    using ByRow = Tile<TileType::Vec, float, ROWS, 1, BLayout::ColMajor, DYNAMIC, DYNAMIC>;
    using Flat = Tile<TileType::Vec, float, 1, ROWS, BLayout::RowMajor, DYNAMIC, DYNAMIC>;  // the same values
    enum { TOTAL = 2, PART, SCALES };

    Rows<float> work = placed<Rows<float>>(2 * NARROW, ROWS, SIZE), sum = placed<Rows<float>>(5 * NARROW, ROWS, SIZE);
    Rows<float> scratch = placed<Rows<float>>(8 * NARROW, ROWS, SIZE);
    int side = 1, top = 0;

    AICORE static ByRow by_row(int place) { return placed<ByRow>(7 * NARROW + place * ROWS * sizeof(float), ROWS, 1); }
    AICORE static Flat flat(int place) { return placed<Flat>(7 * NARROW + place * ROWS * sizeof(float), 1, ROWS); }
    AICORE static Matrix own_rows(__gm__ half *tile) { return rows_of(tile + get_subblockid() * ROWS * SIZE, ROWS); }

    AICORE void fetch(__gm__ half *source) {
        auto narrow = placed<Rows<half>>((side ^= 1) * NARROW, ROWS, SIZE);
        wait_flag(PIPE_V, PIPE_MTE2, id(side));
        TLOAD(narrow, own_rows(source));
        set_flag(PIPE_MTE2, PIPE_V, id(side));
        wait_flag(PIPE_MTE2, PIPE_V, id(side));
        pipe_barrier(PIPE_V);
        TCVT(work, narrow, RoundMode::CAST_NONE);
        set_flag(PIPE_V, PIPE_MTE2, id(side));
        pipe_barrier(PIPE_V);
    }

    AICORE void send(__gm__ half *to, Rows<float> values) {
        auto narrow = placed<Rows<half>>(4 * NARROW, ROWS, SIZE);
        wait_flag(PIPE_MTE3, PIPE_V, EVENT_ID0);
        TCVT(narrow, values, RoundMode::CAST_NONE);
        set_flag(PIPE_V, PIPE_MTE3, EVENT_ID0);
        wait_flag(PIPE_V, PIPE_MTE3, EVENT_ID0);
        TSTORE(own_rows(to), narrow);
        set_flag(PIPE_MTE3, PIPE_V, EVENT_ID0);
    }

  public:
    AICORE void open() {
        mark_free(PIPE_V, PIPE_MTE2, 2);
        mark_free(PIPE_MTE3, PIPE_V, 1);
    }

    AICORE void begin(__gm__ half *) {
        pipe_barrier(PIPE_V);
        TEXPANDS(flat(top), -3.4e38f);
        TEXPANDS(flat(TOTAL), 0.0f);
        TEXPANDS(sum, 0.0f);
    }

    AICORE void score(int slot, __gm__ half *, __gm__ half *scores, __gm__ half *weights) {
        const int next_top = top ^ 1;
        Flat scale = flat(SCALES + slot), total = flat(TOTAL);
        wait_flag_dev(SCORES_READY);
        fetch(scores);
        TMULS(work, work, 0.0884f);
        pipe_barrier(PIPE_V);
        TROWMAX(by_row(next_top), work, scratch);
        pipe_barrier(PIPE_V);
        TMAX(flat(next_top), flat(next_top), flat(top));
        pipe_barrier(PIPE_V);
        TSUB(scale, flat(top), flat(next_top));
        TROWEXPANDSUB(work, work, by_row(next_top));
        pipe_barrier(PIPE_V);
        TEXP(scale, scale);
        TEXP(work, work);
        pipe_barrier(PIPE_V);
        send(weights, work);
        TROWSUM(by_row(PART), work, scratch);
        TMUL(total, total, scale);
        pipe_barrier(PIPE_V);
        TADD(total, total, flat(PART));
        top = next_top;
        set_cross(PIPE_MTE3, WEIGHTS_READY);
    }

    AICORE void gather(int slot, __gm__ half *, __gm__ half *, __gm__ half *partial) {
        wait_flag_dev(PARTIAL_READY);
        fetch(partial);
        TROWEXPANDMUL(sum, sum, by_row(SCALES + slot));
        pipe_barrier(PIPE_V);
        TADD(sum, sum, work);
    }

    AICORE void finish(__gm__ half *out) {
        pipe_barrier(PIPE_V);
        TROWEXPANDDIV(sum, sum, by_row(TOTAL));
        pipe_barrier(PIPE_V);
        send(out, sum);
    }

    AICORE void close() {
        clear_free(PIPE_V, PIPE_MTE2, 2);
        clear_free(PIPE_MTE3, PIPE_V, 1);
    }
};
#endif

extern "C" __global__ AICORE void attention(__gm__ half *q, __gm__ half *k, __gm__ half *v, __gm__ half *out, __gm__ half *scores,
                                            __gm__ half *weights, __gm__ half *partials, int s_q = 1024, int s_kv = 1024,
                                            int heads = 1, int preload = 2) {
    const int64_t blocks = s_kv / SIZE, slots = preload + 1, tile = SIZE * SIZE, first_slot = get_block_idx() * slots;
    Unit unit;
    unit.open();
    for (int64_t query = get_block_idx(); query < heads * (s_q / SIZE); query += get_block_num()) {
        const int64_t first_block = query / (s_q / SIZE) * blocks;
        unit.begin(q + query * tile);
        for (int64_t step = 0, late = -preload; late < blocks; step++, late++) {
            const int64_t ahead = (first_slot + step % slots) * tile, behind = (first_slot + late % slots) * tile;
            if (step < blocks) unit.score(step % slots, k + (first_block + step) * tile, scores + ahead, weights + ahead);
            if (late >= 0) unit.gather(late % slots, v + (first_block + late) * tile, weights + behind, partials + behind);
        }
        unit.finish(out + query * tile);
    }
    unit.close();
}
