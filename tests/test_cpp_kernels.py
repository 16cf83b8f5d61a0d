"""Tile kernels in C++: the examples, files as Perf-Sim's users write them, and their faults."""

import json
import re
import shutil
import textwrap
from pathlib import Path

import pytest
from helpers import STEPWATCH, execute

from stepwatch import sim
from stepwatch.errors import StepwatchError

pytestmark = [
    pytest.mark.skipif(not shutil.which("g++"), reason="needs g++"),
    pytest.mark.usefixtures("kernel_cache"),
]
EXAMPLES = Path(sim.__file__).with_name("examples")
OPENING = """#include <pto/pto-inst.hpp>
using namespace pto;
using Row = Tile<TileType::Vec, float, 1, 64>;
using Line = GlobalTensor<float, Shape<1, 1, 1, 1, 64>, Stride<1, 1, 1, 64, 1>>;
"""
COPY = """
template <int Rounds, class = void>
AICORE void copy(__gm__ float *from, __gm__ float *to, __gm__ float *mask) {
    Row row;
    TASSIGN(row, 0);
    for (int i = 0; i < Rounds * (mask ? 2 : 1); i++) {
        int64_t at = ((get_block_idx() * 2 + get_subblockid()) * Rounds + i) * 64;
        TLOAD(row, Line(from + at + 64));
        pipe_barrier(PIPE_ALL);
        TSTORE(Line(to + at), row);
        pipe_barrier(PIPE_ALL);
    }
}
__global__ AICORE void once(__gm__ float *x) { copy<1>(x, x + 4096, nullptr); }
extern "C" void call(void *stream, float *x) { once<<<3, nullptr, stream>>>(x); }
"""
TESTS = """
#include <pto/pto-inst.hpp>
#include <pto/costmodel/perf_sim/launch.hpp>
#include <gtest/gtest.h>
#include "kernel.cpp"

static int rounds;
void run_case() { copy<3>(nullptr, nullptr, nullptr); }
void on_the_cube() {
#ifdef __DAV_CUBE__
    Tile<TileType::Mat, float, 1, 64> tile;
    TASSIGN(tile, 0);
    for (int i = 0; i < rounds; i++) TLOAD(tile, Line(nullptr));
#endif
}
TEST(Mine, Small) {
    auto result = LAUNCH_KERNEL(run_case, , (4, nullptr, nullptr));
    EXPECT_TRUE(result.problems.empty());
    EXPECT_EQ(result.instructions, 4 * 2 * 3 * 2);
    EXPECT_GT(result.total_cycles, 0);
}
TEST(Mine, InPlace) {
    static float x[1024];
    LAUNCH_KERNEL(copy, <2, int>, (1, x, nullptr), x, x, nullptr);
    ASSERT_EQ(stepwatch::last_launch().problems.at(0).kind, "race");
}
TEST(Mine, Variables) {
    rounds = 5;
    EXPECT_EQ(LAUNCH_KERNEL(on_the_cube, , (1, nullptr, nullptr)).instructions, 5);
}
TEST(Other, Fails) { EXPECT_LT(LAUNCH_KERNEL(run_case, , (1, nullptr, nullptr)).total_cycles, 1); }
"""


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    return tmp_path_factory.mktemp("builds")


@pytest.fixture
def kernel_cache(builds, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(builds))


def source(folder, code, name="kernel.cpp"):
    (folder / name).write_text(OPENING + textwrap.dedent(code))
    return folder / name


def line_of(path, words):
    (number,) = [n for n, text in enumerate(path.read_text().splitlines(), 1) if words in text]
    return f"{path}:{number}"


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("add", {"n": 300_001}),
        ("gemm", {"m": 512, "k": 640, "tile_n": 128}),
        ("attention", {"s_q": 384, "preload": 1}),
    ],
)
def test_an_example_takes_the_cycles_of_its_python_twin(name, sizes):
    ours, twin = (
        sim.launch(k, cores=2, l2=True, out=None, **sizes) for k in (EXAMPLES / f"{name}.cpp", name)
    )
    assert (ours.problems, ours.notes, ours.instructions) == ([], [], twin.instructions)
    assert ours.total_cycles == pytest.approx(twin.total_cycles, rel=0.01)


def test_each_removed_flag_is_reported_at_its_partners_line(tmp_path, monkeypatch):
    file = EXAMPLES / "add.cpp"
    skipping = "".join(
        f'#define {op}(...) (atoi(getenv("SKIP")) == __LINE__ ? void() : {op}(__VA_ARGS__))\n'
        for op in ("set_flag", "wait_flag")
    )
    path = source(
        tmp_path,
        f'#include <cstdlib>\n#include "{EXAMPLES}/common.hpp"\n{skipping}#include "{file}"\n',
    )
    flags = {
        n: m
        for n, t in enumerate(file.read_text().splitlines(), 1)
        if (m := re.search(r"_flag(\(.*)", t))
    }
    assert len(flags) == 8
    for number, found in flags.items():
        monkeypatch.setenv("SKIP", str(number))
        (partner,) = (n for n, other in flags.items() if other[1] == found[1] and n != number)
        lines = {
            s.rpartition("add.cpp:")[2]
            for p in sim.launch(path, n=100_000, out=None).problems
            for s in p.sources
        }
        assert str(partner) in lines


def test_a_file_of_tests_runs_with_our_stand_in_for_gtest(tmp_path):
    source(tmp_path, COPY)
    (tmp_path / "main.cpp").write_text(TESTS)
    shutil.copytree(EXAMPLES.with_name("cpp") / "without_gtest", tmp_path / "first")
    stand_in = {"CXXFLAGS": "-Ifirst"}
    printed = execute(*STEPWATCH, "sim", "main.cpp", "--json", cwd=tmp_path, env=stand_in, status=1)
    small, in_place, *_ = launches = json.loads(printed.stdout)["launches"]
    assert (len(launches), small["notes"], small["l2"], in_place["l2"]) == (4, [], False, True)
    assert re.findall(r"FAILED  \] (.*)", printed.stderr) == ["Other.Fails"]
    printed = execute(*STEPWATCH, "sim", "main.cpp:Mine.Small", cwd=tmp_path, env=stand_in).stdout
    assert "Pipeline     | AIC-0  | AIC-1  | AIC-2  | AIC-3  |\n-------------+--------+" in printed


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_a_project_builds_its_gtest_case_with_cmake(tmp_path):
    (case := tmp_path / "mine").mkdir()
    source(case, COPY)
    (case / "main.cpp").write_text(TESTS)
    (case / "CMakeLists.txt").write_text("pto_costmodel_sim_st(mine)\n")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.17)\nproject(p CXX)\n"
        "find_package(stepwatch REQUIRED)\nadd_subdirectory(mine)\n"
    )
    package = execute(*STEPWATCH, "sim", "--cmake-dir").stdout.strip()
    execute("cmake", "-B", "build", f"-Dstepwatch_DIR={package}", cwd=tmp_path)
    execute("cmake", "--build", "build", "-j", 2, cwd=tmp_path)
    printed = execute(tmp_path / "build/mine/mine", "--gtest_filter=Mine.*", cwd=tmp_path).stdout
    assert re.findall("Perf-Sim Report: (.*) =", printed) == ["run_case", "copy", "on_the_cube"]
    table = (tmp_path / "perf_sim_output/run_case_pipeline_summary.csv").read_text()
    assert len(table.splitlines()) == 1 + 4 * 3
    assert json.loads((tmp_path / "perf_sim_output/run_case.json").read_text())["traceEvents"]


def test_a_hosts_launcher_gives_the_grid(tmp_path):
    result = sim.launch(f"{source(tmp_path, COPY)}:call", out=None)
    assert (result.name, result.cores, result.problems) == ("once", 3, [])


def test_arguments_macros_and_values_are_set_by_name_and_swept(tmp_path):
    code = """
        #ifndef FILLS
        #define FILLS 1
        #endif
        __global__ AICORE void fill(__gm__ uint8_t *counts, uint16_t n) {
            Row row;
            TASSIGN(row, 0);
            int64_t count = counts ? ((__gm__ int32_t *)counts)[1] : n;
            for (int i = 0; i < FILLS * count; i++) TEXPANDS(row, 0), pipe_barrier(PIPE_V);
        }
    """
    path = source(tmp_path, code)
    trials = sim.sweep(path, {"n": [2, 1], "counts": [None], "FILLS": [3]}, jobs=1)
    assert [each.params["n"] for each in trials] == [1, 2] and not trials[0].problems
    result = sim.launch(path, n=0, counts=[0, 7], cores=48, out=None)
    assert (result.instructions, result.cores) == (
        48 * 7,
        24,
    ) and "one vector unit" in result.notes[0]
    for values, message in [
        ({}, "fill needs --set n="),
        ({"n": 70_000}, "n takes an unsigned integer of 16 bits"),
        ({"n": 1, "FILL": 2}, "did you mean FILLS"),
        ({"n": 1}, f"issued nothing.*reads or writes counts at {line_of(path, 'count =')}"),
    ]:
        with pytest.raises(StepwatchError, match=message):
            sim.launch(path, out=None, **values)


FAULTS = """
__global__ AICORE void faulty(int fault) {
    Row row, nowhere;
    Tile<TileType::Vec, int8_t, 1, 64> bytes;
    TASSIGN(row, fault == 1 ? 1001 : 0), TASSIGN(bytes, 0);
    TEXPANDS(row, 0);
    if (fault == 2) TEXP(bytes, bytes);
    if (fault == 3) TABS(nowhere, row);
    if (fault == 4) *(volatile int *)8 = 1;
    while (fault == 5) continue;
    pipe_barrier(PIPE_ALL);
    float value = row.GetValue(3);
    if (fault == 6 && value > 0) TMULS(row, row, value);
}
"""


@pytest.mark.parametrize(
    ("fault", "words", "message"),
    [
        (1, "TEXPANDS", "a tile must be aligned to 32 bytes"),
        (2, "TEXP(", "TEXP works on floating-point types"),
        (3, "TABS", "TABS uses a tile with no address"),
        (4, "volatile", "the kernel crashed here: Segmentation fault"),
        (5, "while", "the kernel seems endless"),
    ],
)
def test_a_malformed_kernel_is_told_its_line(fault, words, message, builds):
    path = source(builds, FAULTS)
    with pytest.raises(sim.KernelError, match=re.escape(f"{line_of(path, words)}: {message}")):
        sim.launch(path, fault=fault, out=None)


def test_a_value_from_a_tile_is_noted_only_if_it_steers(builds):
    path = source(builds, FAULTS)
    for fault in (0, 6):
        steering = [n for n in sim.launch(path, fault=fault, out=None).notes if "steers" in n]
        assert [line_of(path, "GetValue") in each for each in steering] == [True] * bool(fault)


@pytest.mark.parametrize(
    ("statement", "message"),
    [("TWIRL(row, row);", "TWIRL is not an instruction"), ("TLOAD(row, 3 +);", "expected")],
)
def test_a_compile_error_has_its_line(statement, message, tmp_path):
    path = source(tmp_path, f"__global__ AICORE void k() {{\nRow row;\n{statement}\n}}")
    with pytest.raises(sim.KernelError, match=f"{line_of(path, statement)}: {message}"):
        sim.launch(path, out=None)


def test_cores_meet_at_a_flag_for_all_and_a_projects_header_is_found(tmp_path, monkeypatch):
    code = """
        #include "meeting.h"
        __global__ AICORE void pass_on(__gm__ float *x, bool meets, bool adds) {
            Row row;
            TASSIGN(row, 0);
            TEXPANDS(row, 0), pipe_barrier(PIPE_ALL);
            if (adds) return TSTORE<Row, Line, AtomicType::AtomicAdd>(Line(x), row);
            TSTORE(Line(x + 64 * get_block_idx()), row), pipe_barrier(PIPE_ALL);
            if (meets) meet();
            TLOAD(row, Line(x + 64 * ((get_block_idx() + 1) % get_block_num())));
        }
    """
    (tmp_path / "include").mkdir()
    (tmp_path / "include/meeting.h").write_text(
        "inline void meet() { ffts_cross_core_sync(PIPE_MTE3, 0xe01), wait_flag_dev(14); }"
    )
    monkeypatch.chdir(tmp_path)
    path = source(tmp_path, code)
    for meets, adds, kinds in (
        (False, False, {"race"}),
        (True, False, set()),
        (False, True, set()),
    ):
        result = sim.launch(path, meets=meets, adds=adds, cores=30, out=None)
        assert {each.kind for each in result.problems} == kinds


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_folders_name_and_a_templates_defaults_are_no_obstacle(compiler, tmp_path, monkeypatch):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CXX", compiler)
    (folder := tmp_path / "算子 é").mkdir()
    code = """
    template <int Rounds, int Twice = 2 * Rounds>
    __global__ AICORE void fill() {
        Row row;
        TASSIGN(row, 0);
        for (int i = 0; i < Twice + EXTRA; i++) { TEXPANDS(row, 0.f); pipe_barrier(PIPE_V); }
    }
    """
    result = sim.launch(source(folder, code), Rounds=3, EXTRA=1, out=None)
    assert (result.instructions, result.problems) == (7, [])


HOST_CODE = """
#include <acl/acl.h>
#include <gtest/gtest.h>
void fill(__gm__ float *x, int n);
void with_acl() {
    void *x;
    aclrtMalloc(&x, 1 << 20, ACL_MEM_MALLOC_HUGE_FIRST);
    fill(static_cast<float *>(x), M);
    aclrtFree(x);
}
void with_new() { fill(new float[4096], 1); }
void launching(int count) { while (count--) fill<<<8, nullptr, nullptr>>>(nullptr, 1); }
TEST(Host, Allocates) {
    EXPECT_EQ(LAUNCH_KERNEL(with_acl, , (4, nullptr, nullptr)).problems.at(0).kind, "race");
    EXPECT_EQ(LAUNCH_KERNEL(with_new, , (4, nullptr, nullptr)).problems.at(0).kind, "race");
}
TEST(Host, Throws) {
    for (int count : {0, 2}) {
        try { LAUNCH_KERNEL(launching, , (1, nullptr, nullptr), count); }
        catch (const std::exception &error) { printf("caught %s\\n", error.what()); }
    }
}
struct Sizes : testing::TestWithParam<int> {};
TEST_P(Sizes, Run) { LAUNCH_KERNEL(launching, , (GetParam(), nullptr, nullptr), 1); }
INSTANTIATE_TEST_SUITE_P(All, Sizes, testing::Values(1, 8));
const char *name_of_half = typeid(half).name();
#ifdef BROKEN
#error
#endif
"""


def test_host_code_in_a_case_with_its_kernel_beside_it(tmp_path):
    (case := tmp_path / "mine").mkdir()
    source(case, HOST_CODE, "main.cpp")
    code = """
        AICORE void fill(__gm__ float *x, int n) {
            Row row;
            TASSIGN(row, 0), TEXPANDS(row, 0), pipe_barrier(PIPE_ALL);
            while (n--) TSTORE(Line(x), row);
        }
    """
    source(case, code, "mine_kernel.cpp")
    options = ("--set", "M=3", "--set", "BROKEN=false", "--json")
    printed = execute(*STEPWATCH, "sim", "main.cpp", *options, cwd=case, status=1)
    assert "FAILED" not in printed.stderr
    empty, two = re.findall("caught (.*)", printed.stderr)
    assert "issued nothing" in empty and "several launches" in two
    acl, _, one, eight = launches = json.loads(printed.stdout)["launches"]
    assert acl["instructions"] == 4 * 4 and "1 of 1048576 bytes" in acl["problems"][0]["message"]
    assert ["<<<" in " ".join(each["notes"]) for each in (one, eight)] == [True, False]
    assert len(list(case.glob("perf_sim_output/*.json"))) == len(launches)
