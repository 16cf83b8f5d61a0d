// The tile instructions, as recorders. Written from how published kernels call them.
#pragma once
#include <stepwatch/tiles.hpp>

namespace pto {

enum class RoundMode { CAST_NONE, CAST_RINT, CAST_ROUND, CAST_FLOOR, CAST_CEIL, CAST_TRUNC, CAST_ODD };
enum class CmpMode { EQ, NE, LT, LE, GT, GE };
enum class MaskPattern { P0101 = 1, P1010, P0001, P0010, P0100, P1000, P1111 };
enum class AtomicType { AtomicNone, AtomicAdd };
enum class ReluPreMode { NoRelu, NormalRelu };

#define STEPWATCH_ISSUE(op, ...) ::stepwatch::detail::issue(#op, where, __VA_ARGS__)
#define STEPWATCH_TWO(op) \
    template <class D, class S> void op(const D &dst, const S &src, STEPWATCH_HERE) { STEPWATCH_ISSUE(op, dst, src); }
#define STEPWATCH_THREE(op) \
    template <class D, class A, class B> void op(const D &dst, const A &a, const B &b, STEPWATCH_HERE) { STEPWATCH_ISSUE(op, dst, a, b); }
// The number changes no time, so it is not recorded.
#define STEPWATCH_WITH_A_NUMBER(op) \
    template <class D, class S> void op(const D &dst, const S &src, double, STEPWATCH_HERE) { STEPWATCH_ISSUE(op, dst, src); }
#define STEPWATCH_THREE_OR_FOUR(op) \
    STEPWATCH_THREE(op)         \
    template <class D, class A, class B, class W> void op(const D &dst, const A &a, const B &b, const W &scratch, STEPWATCH_HERE) { STEPWATCH_ISSUE(op, dst, a, b, scratch); }
#define STEPWATCH_TWO_OR_THREE(op) STEPWATCH_TWO(op) STEPWATCH_THREE(op)

template <class T, class Address> void TASSIGN(T &placed, Address address) { placed.assign(address); }
template <class D, class S> void TRESHAPE(D &dst, const S &src) { dst.assign(src.data()); }

STEPWATCH_TWO(TLOAD)
template <class TileData, class GlobalData, AtomicType Atomic = AtomicType::AtomicNone, ReluPreMode Relu = ReluPreMode::NoRelu>
void TSTORE(const GlobalData &dst, const TileData &src, STEPWATCH_HERE) {
    STEPWATCH_ISSUE(TSTORE, dst, src, Atomic == AtomicType::AtomicAdd || stepwatch::detail::stores_are_atomic, Relu);
}
template <class D, class S, ReluPreMode Relu = ReluPreMode::NoRelu> void TMOV(const D &dst, const S &src, STEPWATCH_HERE) { STEPWATCH_ISSUE(TMOV, dst, src, 0, 0); }
template <class D, class S> void TEXTRACT(const D &dst, const S &src, int64_t row = 0, int64_t column = 0, STEPWATCH_HERE) {
    STEPWATCH_ISSUE(TEXTRACT, dst, src, row, column);
}
STEPWATCH_TWO(TFILLPAD)
STEPWATCH_TWO(TFILLPAD_INPLACE)
template <class D> void TEXPANDS(const D &dst, double, STEPWATCH_HERE) { STEPWATCH_ISSUE(TEXPANDS, dst); }

STEPWATCH_THREE(TMATMUL)
template <class C, class A, class B> void TMATMUL_ACC(const C &c, const A &a, const B &b, STEPWATCH_HERE) { STEPWATCH_ISSUE(TMATMUL_ACC, c, c, a, b); }
template <class C, class I, class A, class B> void TMATMUL_ACC(const C &c, const I &in, const A &a, const B &b, STEPWATCH_HERE) {
    STEPWATCH_ISSUE(TMATMUL_ACC, c, in, a, b);
}
template <class C, class A, class B, class V> void TMATMUL_BIAS(const C &c, const A &a, const B &b, const V &bias, STEPWATCH_HERE) {
    STEPWATCH_ISSUE(TMATMUL_BIAS, c, a, b, bias);
}

STEPWATCH_THREE(TADD) STEPWATCH_THREE(TSUB) STEPWATCH_THREE(TMUL) STEPWATCH_THREE(TDIV) STEPWATCH_THREE(TMAX) STEPWATCH_THREE(TMIN)
STEPWATCH_THREE(TAND) STEPWATCH_THREE(TOR) STEPWATCH_THREE_OR_FOUR(TXOR) STEPWATCH_WITH_A_NUMBER(TSHLS) STEPWATCH_WITH_A_NUMBER(TSHRS)
STEPWATCH_WITH_A_NUMBER(TADDS) STEPWATCH_WITH_A_NUMBER(TSUBS) STEPWATCH_WITH_A_NUMBER(TMULS) STEPWATCH_WITH_A_NUMBER(TDIVS)
STEPWATCH_WITH_A_NUMBER(TMAXS) STEPWATCH_WITH_A_NUMBER(TMINS) STEPWATCH_WITH_A_NUMBER(TAXPY) STEPWATCH_WITH_A_NUMBER(TLRELU)
template <class D, class S, int = S::Rows> void TDIVS(const D &dst, double, const S &src, STEPWATCH_HERE) { STEPWATCH_ISSUE(TDIVS, dst, src); }
STEPWATCH_TWO(TEXP) STEPWATCH_TWO(TLOG) STEPWATCH_TWO(TSQRT) STEPWATCH_TWO(TRSQRT) STEPWATCH_TWO(TRECIP) STEPWATCH_TWO(TABS)
STEPWATCH_TWO(TNEG) STEPWATCH_TWO(TNOT) STEPWATCH_TWO(TRELU) STEPWATCH_TWO(TROWEXPAND) STEPWATCH_TWO(TCOLEXPAND)
STEPWATCH_TWO_OR_THREE(TROWSUM) STEPWATCH_TWO_OR_THREE(TROWMAX) STEPWATCH_TWO_OR_THREE(TROWMIN) STEPWATCH_TWO_OR_THREE(TTRANS)
STEPWATCH_TWO_OR_THREE(TCOLSUM) STEPWATCH_TWO_OR_THREE(TCOLMAX) STEPWATCH_TWO_OR_THREE(TCOLMIN)
template <class D, class S, class W> void TCOLSUM(const D &dst, const S &src, const W &scratch, bool, STEPWATCH_HERE) { STEPWATCH_ISSUE(TCOLSUM, dst, src, scratch); }
STEPWATCH_THREE_OR_FOUR(TROWEXPANDADD) STEPWATCH_THREE_OR_FOUR(TROWEXPANDSUB) STEPWATCH_THREE_OR_FOUR(TROWEXPANDMUL) STEPWATCH_THREE_OR_FOUR(TROWEXPANDDIV)
STEPWATCH_THREE_OR_FOUR(TCOLEXPANDADD) STEPWATCH_THREE_OR_FOUR(TCOLEXPANDSUB) STEPWATCH_THREE_OR_FOUR(TCOLEXPANDMUL) STEPWATCH_THREE_OR_FOUR(TCOLEXPANDDIV)
STEPWATCH_THREE_OR_FOUR(TGATHER)

template <class D, class S, MaskPattern Pattern> void TGATHER(const D &dst, const S &src, STEPWATCH_HERE) { STEPWATCH_ISSUE(TGATHER, dst, src, Pattern); }
template <class D, class S> void TCVT(const D &dst, const S &src, RoundMode = RoundMode::CAST_NONE, STEPWATCH_HERE) { STEPWATCH_ISSUE(TCVT, dst, src); }
template <class D, class A, class B> void TCMP(const D &mask, const A &a, const B &b, CmpMode, STEPWATCH_HERE) { STEPWATCH_ISSUE(TCMP, mask, a, b); }
template <class D, class A> void TCMPS(const D &mask, const A &a, double, CmpMode, STEPWATCH_HERE) { STEPWATCH_ISSUE(TCMPS, mask, a); }
template <class D, class M, class A, class B> void TSEL(const D &dst, const M &mask, const A &a, const B &b, STEPWATCH_HERE) { STEPWATCH_ISSUE(TSEL, dst, mask, a, b); }
template <class D, class M, class A, class B, class W> void TSEL(const D &dst, const M &mask, const A &a, const B &b, const W &scratch, STEPWATCH_HERE) {
    STEPWATCH_ISSUE(TSEL, dst, mask, a, b, scratch);
}
template <class D, class T, int Descending = 0> void TCI(const D &dst, T, STEPWATCH_HERE) { STEPWATCH_ISSUE(TEXPANDS, dst); }
template <class... T> void TPREFETCH(const T &...) {}
template <class... T> void TPRINT(const T &...) {}

// Every unit of the kinds that are named waits for all the others. A mixed one goes through the cube units.
enum class SyncCoreType { AIVOnly, AICOnly, Mix };
template <SyncCoreType Kinds = SyncCoreType::AIVOnly> void SYNCALL(STEPWATCH_HERE) {
    using namespace stepwatch::detail;
#ifdef __DAV_CUBE__
    if (Kinds == SyncCoreType::AIVOnly) return;
    pipe_barrier(PIPE_ALL, where);
    if (Kinds == SyncCoreType::Mix) await_others(12, where);
    signal_others(PIPE_FIX, ALL_CORES, 11, where), await_others(11, where);
    if (Kinds == SyncCoreType::Mix) signal_others(PIPE_FIX, OTHER_KIND, 13, where);
#else
    if (Kinds == SyncCoreType::AICOnly) return;
    pipe_barrier(PIPE_ALL, where);
    bool is_mixed = Kinds == SyncCoreType::Mix;
    signal_others(PIPE_MTE3, is_mixed ? OTHER_KIND : ALL_CORES, is_mixed ? 12 : 14, where), await_others(is_mixed ? 13 : 14, where);
#endif
}

// Not modelled. TileLang's header names it, so it must compile until it is called.
struct MrgSortExecutedNumList {
    uint16_t mrgSortList0, mrgSortList1, mrgSortList2, mrgSortList3;
};
template <class, class, class, class, bool, class... T> void TMRGSORT(const T &...) = delete;
template <class, class, class, class, class, bool, class... T> void TMRGSORT(const T &...) = delete;
template <class, class, class, class, class, class, bool, class... T> void TMRGSORT(const T &...) = delete;

}  // namespace pto
