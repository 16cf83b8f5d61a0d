// Tiles and tensors. They have addresses and shapes, but no data.
#pragma once
#include "builtins.hpp"

namespace stepwatch::detail {

// Its size in bytes, then 0 for a float, 1 for a signed integer, 2 for an unsigned one and 3 for bf16.
template <class T> constexpr int type_code() {
    using Plain = std::remove_cv_t<T>;
    int kind = std::is_same_v<Plain, bfloat16_t> ? 3 : !std::is_integral_v<Plain> ? 0 : std::is_signed_v<Plain> ? 1 : 2;
    return sizeof(T) * 4 + kind;
}

// Five sizes. A constructor takes those that are not known when it is compiled, or all five.
template <int64_t... Known> struct Extents {
    static constexpr int UNKNOWN = ((Known < 0) + ...);
    template <class... T> static void fill(int64_t *sizes, T... values) {
        static_assert(sizeof...(T) <= 5, "a shape or a stride has five values at most");
        const int64_t known[] = {Known...}, given[] = {static_cast<int64_t>(values)..., 0};
        constexpr int count = sizeof...(T);
        for (int i = 0, next = 0; i < 5; i++)
            if (known[i] >= 0)
                sizes[i] = known[i];
            else if (count > UNKNOWN)  // they are the last dimensions
                sizes[i] = i + count >= 5 ? given[i + count - 5] : 1;
            else
                sizes[i] = next < count ? given[next++] : 1;
    }
};

template <class... T> using IfNumbers = std::enable_if_t<(std::is_convertible_v<T, int64_t> && ...), int>;

}  // namespace stepwatch::detail

namespace pto {

constexpr int DYNAMIC = -1;
enum class TileType { Vec, Mat, Left, Right, Acc, Bias };
enum class BLayout { RowMajor, ColMajor };
enum class SLayout { NoneBox, RowMajor, ColMajor };
enum class Layout { ND, DN, NZ };
enum class PadValue { Null, Zero, Max, Min };
enum class CompactMode { Null, Normal };
enum class GlobalTensorDim { DIM_0, DIM_1, DIM_2, DIM_3, DIM_4 };

struct TileConfig {
    static constexpr int alignedSize = 32, fixedRowSize = 16, fixedColSize = 16, fractalABSize = 512, fractalCSize = 1024;
};

template <int64_t A = DYNAMIC, int64_t B = DYNAMIC, int64_t C = DYNAMIC, int64_t D = DYNAMIC, int64_t E = DYNAMIC> struct Shape {
    static constexpr int64_t staticShape[5] = {A, B, C, D, E};
    int64_t shape[5];
    template <class... T, stepwatch::detail::IfNumbers<T...> = 0> Shape(T... sizes) { stepwatch::detail::Extents<A, B, C, D, E>::fill(shape, sizes...); }
};

template <int64_t A = DYNAMIC, int64_t B = DYNAMIC, int64_t C = DYNAMIC, int64_t D = DYNAMIC, int64_t E = DYNAMIC> struct Stride {
    static constexpr int64_t staticStride[5] = {A, B, C, D, E};
    int64_t stride[5];
    template <class... T, stepwatch::detail::IfNumbers<T...> = 0> Stride(T... sizes) { stepwatch::detail::Extents<A, B, C, D, E>::fill(stride, sizes...); }
};

template <class T, int64_t Rows, int64_t Cols, Layout = Layout::ND> using TileShape2D = Shape<1, 1, 1, Rows, Cols>;

// The strides of a whole matrix.
template <class T, int64_t Rows, int64_t Cols, Layout Order = Layout::ND> struct BaseShape2D : Stride<> {
    BaseShape2D(int64_t rows = Rows, int64_t columns = Cols)
        : Stride<>(rows * columns, rows * columns, rows * columns, Order == Layout::DN ? 1 : columns, Order == Layout::DN ? rows : 1) {}
};

template <class T, class Shape_, class Stride_, Layout Order = Layout::ND> class GlobalTensor {
  public:
    using DType = T;
    using Shape = Shape_;
    using Stride = Stride_;
    static constexpr Layout layout = Order;

    GlobalTensor(const T *data = nullptr, const Shape &shape = {}, const Stride &stride = {})
        : data_(const_cast<T *>(data)), shape_(shape), stride_(stride) {}
    T *data() const { return data_; }
    template <class Dim> int64_t GetShape(Dim dim) const { return shape_.shape[static_cast<int>(dim)]; }
    template <class Dim> int64_t GetStride(Dim dim) const { return stride_.stride[static_cast<int>(dim)]; }
    void assign(const void *data) { data_ = static_cast<T *>(const_cast<void *>(data)); }

    void describe(stepwatch::detail::Words &words) const {
        words.add(stepwatch::detail::A_TENSOR, stepwatch::detail::type_code<T>(), Order);
        for (int64_t size : shape_.shape) words.add(size);
        for (int64_t size : stride_.stride) words.add(size);
        words.base = reinterpret_cast<uintptr_t>(data_);
    }

  private:
    T *data_;
    Shape shape_;
    Stride stride_;
};

template <TileType Space, class T, int Rows_, int Cols_, BLayout Outer = BLayout::RowMajor, int ValidRows = Rows_, int ValidCols = Cols_,
          SLayout Inner = SLayout::NoneBox, int FractalSize = TileConfig::fractalABSize, PadValue Pad = PadValue::Null,
          CompactMode = CompactMode::Null>
class Tile {
  public:
    using DType = T;
    static constexpr TileType Loc = Space;
    static constexpr int Rows = Rows_, Cols = Cols_, Numel = Rows * Cols, ValidRow = ValidRows, ValidCol = ValidCols;
    static constexpr bool isRowMajor = Outer == BLayout::RowMajor;
    static constexpr int RowStride = isRowMajor ? Cols : 1, ColStride = isRowMajor ? 1 : Rows;
    static constexpr BLayout BFractal = Outer;
    static constexpr SLayout SFractal = Inner;
    static constexpr PadValue PadVal = Pad;

    Tile() = default;
    Tile(int64_t valid) { (ValidRows == DYNAMIC ? rows_ : columns_) = valid; }
    Tile(int64_t rows, int64_t columns) : rows_(rows), columns_(columns) {}

    int GetValidRow() const { return ValidRows == DYNAMIC ? rows_ : ValidRows; }
    int GetValidCol() const { return ValidCols == DYNAMIC ? columns_ : ValidCols; }
    void SetValidRow(int64_t rows) { rows_ = rows; }
    void SetValidCol(int64_t columns) { columns_ = columns; }
    void SetValidShape(int64_t rows, int64_t columns) { rows_ = rows, columns_ = columns; }
    T *data() const { return reinterpret_cast<T *>(address_); }
    template <class Address> void assign(Address address) { address_ = (int64_t)address; }

    T GetValue(int64_t index, STEPWATCH_HERE) const {
        stepwatch::detail::issue("GetValue", where, *this, index);
        return static_cast<T>(stepwatch::detail::unknown_value());
    }
    void SetValue(int64_t index, T, STEPWATCH_HERE) const { stepwatch::detail::issue("SetValue", where, *this, index); }

    void describe(stepwatch::detail::Words &words) const {
        words.add(stepwatch::detail::A_TILE, stepwatch::detail::type_code<T>(), Space, Outer, Inner, Rows, Cols, GetValidRow(), GetValidCol(), address_);
    }

  private:
    int64_t address_ = -1, rows_ = Rows, columns_ = Cols;
};

template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using TileLeft = Tile<TileType::Left, T, Rows, Cols, BLayout::RowMajor, ValidRows, ValidCols, SLayout::RowMajor>;
template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using TileRight = Tile<TileType::Right, T, Rows, Cols, BLayout::RowMajor, ValidRows, ValidCols, SLayout::ColMajor>;
template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using TileAcc = Tile<TileType::Acc, T, Rows, Cols, BLayout::ColMajor, ValidRows, ValidCols, SLayout::RowMajor, TileConfig::fractalCSize>;

}  // namespace pto
