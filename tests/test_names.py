import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwatch.analysis.names import (
    abridged,
    abridged_apart,
    brief,
    readable,
    shortened,
    with_words_abridged,
)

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


def test_a_long_name_or_path_keeps_its_end():
    name, path = "gemm_" + "A1_" * 230 + "WGM8", "/data" + "/folder" * 40 + "/model.py:88"
    assert len(brief(name)) == len(abridged(path)) == 72
    assert brief(name).startswith("gemm_A1") and brief(name).endswith("A1_WGM8")
    sentence = with_words_abridged(f"Speed up {name} at {path}")
    assert sentence == f"Speed up {brief(name)} at {abridged(path)}"
    assert sentence.endswith("/folder/model.py:88")
    assert brief(ADD) == shortened(ADD)
    assert readable([name]) == {name: name}, "JSON keeps the whole name"


def test_names_that_differ_only_in_the_middle_keep_that_part():
    names = [f"gemm_{'A1_' * 99}{tile}{'_B2' * 99}" for tile in ("MT64x64", "MT64x128", "MT32")]
    found = abridged_apart([*names, "add"])
    assert all(tile in found[n] for n, tile in zip(names, ("x64", "x128", "MT32"), strict=True))
    assert found["add"] == "add" and max(map(len, found.values())) == 72


@given(st.lists(st.text("ab", max_size=3).map(lambda s: "x" * 90 + ("-" * 40).join(s) + "x" * 90)))
def test_abridged_names_stay_apart(names):
    assert len(set(abridged_apart(names).values())) == len(set(names))
