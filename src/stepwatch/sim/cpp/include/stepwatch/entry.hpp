// Gives a kernel's entry its arguments, from the words that `stepwatch sim` passes.
#pragma once
#include "launch.hpp"
#include "tiles.hpp"

namespace stepwatch::detail {

template <int Index, class R, class... Parameters> auto argument(R (*)(Parameters...), const char *name, const char *words) {
    using T = std::decay_t<std::tuple_element_t<Index, std::tuple<Parameters...>>>;
    if constexpr (std::is_pointer_v<T>) {
        using Item = std::remove_cv_t<std::remove_pointer_t<T>>;
        using Known = std::conditional_t<std::is_arithmetic_v<Item>, Item, char>;
        return reinterpret_cast<T>(pointer_argument(name, words, sizeof(Known) > 1 ? type_code<Known>() : type_code<int32_t>()));
    } else {
        static_assert(std::is_enum_v<T> || std::is_convertible_v<double, T>, "--set gives only numbers: launch this kernel from a test");
        std::conditional_t<std::is_integral_v<T> || std::is_enum_v<T>, T, double> value{};
        read_argument(name, words, &value, std::is_enum_v<T> ? sizeof(T) * 4 + 1 : type_code<decltype(value)>());
        return static_cast<T>(value);
    }
}

}  // namespace stepwatch::detail
