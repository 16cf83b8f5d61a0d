import pytest

from stepwatch.analysis.names import readable, shortened

ADD = (
    "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_21CUDAFunctorOnSelf_addIfEE"
    "St5arrayIPcLm2EEEEviT0_T1_"
)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("_Z6advectPfi", "advect"),
        ("_ZN12_GLOBAL__N_14stepIfLi8EEEvPT_", "step<float, 8>"),
        ("_ZN4blas4gemvIfEENSt9enable_ifILb1EvE4typeET_", "gemv<float>"),
        (ADD, "vectorized_elementwise_kernel<CUDAFunctorOnSelf_add, float>"),
        ("my pass (blur)", "my pass (blur)"),
        ("_Znot a symbol", "_Znot a symbol"),
    ],
)
def test_names_are_demangled_and_shortened(name, expected):
    assert shortened(name) == expected


def test_kernels_that_shorten_alike_stay_apart():
    names = readable(["_Z4stepPf", "_Z4stepPd", "_Z5otherv"])
    assert len(set(names.values())) == 3
    assert names["_Z5otherv"] == "other"
    assert names["_Z4stepPf"].startswith("step #")
