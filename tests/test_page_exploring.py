"""Searching and selecting in the timeline, and small screens, in a real browser."""

import json
from pathlib import Path

import pytest
from browser import opened
from helpers import status_of
from traced_programs import Program

import stepwatch

LONG = "mm_" + "A1_" * 115 + "MT{}" + "_B2" * 114 + "_WGM8"
WIDE, NARROW = LONG.format(256), LONG.format(128)
QUOTED = 'say "<b>\tboo</b>"'
FILE = "/data" + "/a_long_folder_name" * 30 + "/model.py"
PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True}
# Elements that stick out of the screen, or whose text is cut off.
CUT_OFF = """() => [...document.querySelectorAll("main *")].filter((each) => {
    if (each.closest(".flames, input") || !each.checkVisibility()) return false;
    const isClipped = each.scrollWidth > each.clientWidth + 1 && each.clientWidth > 0;
    return isClipped || each.getBoundingClientRect().right > innerWidth;
}).map((each) => each.outerHTML.slice(0, 150))"""
CENTRE = """(name) => {
    const { slices, viewport, canvas, left, width } = timeline;
    const box = canvas.getBoundingClientRect();
    const isInView = (i) => slices.start[i] > viewport.since && slices.end[i] < viewport.until;
    const [i] = slices.where((i) => slices.isWork(i) && slices.label(i).name == name)
        .filter(isInView);
    const share = ((slices.start[i] + slices.end[i]) / 2 - viewport.since) / viewport.span;
    return [box.x + left + share * width, box.y + timeline.topOf(slices.level(i)) + 8];
}"""


def step(p):
    def launch(kernel, us, operator, function):
        began = p.now
        p.think(20)
        p.launch(kernel, us)
        p.slice("cpu_op", operator, began + 15, 10)
        for depth in range(12):
            name = f"torch/nn/deep.py({depth}): call" if depth else f"{FILE}{function}"
            p.slice("python_function", name, began + depth, 40 - 2 * depth)
        p.now = began + 41

    launch(WIDE, 900, "aten::mm", "(12): forward")
    launch(NARROW, 300, "aten::bmm", "(12): forward")
    launch("softmax_warp", 250, "aten::_softmax", "(88): attend")
    launch(QUOTED, 200, "aten::add", "(95): finish")
    for number in range(14):
        p.launch(f"small_{number}", 3)
    p.sync()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pages")


@pytest.fixture(scope="module")
def shared_page(browser, folder):
    """Of two ranks, with their grids."""
    files = [
        Program({WIDE: 1 + rank}).run(step, 4).save(folder / f"rank{rank}.json") for rank in (0, 1)
    ]
    stepwatch.report(*files, shapes=True).write_html(folder / "ranks.html")
    with opened(browser, folder / "ranks.html", **PHONE) as page:
        yield page


@pytest.fixture
def page(shared_page):
    shared_page.evaluate("""() => {
        byId("search").value = "";
        byId("search").dispatchEvent(new Event("input"));
        timeline.select(NONE);
        timeline.viewport.frame(...timeline.data.view, 0.01);
        document.activeElement.blur();
        timeline.canvas.scrollIntoView({ block: "center" });
        return new Promise(requestAnimationFrame);
    }""")
    return shared_page


def facts(page):
    return page.evaluate("""() => Object.fromEntries([
        ["Selected", byId("selected").innerText],
        ...[...byId("facts").children].map((row) => [...row.children].map((c) => c.innerText)),
    ])""")


def test_the_keyboard_alone_finds_a_kernel_and_reads_its_time_and_line(page):
    page.keyboard.type("/SOFTMAX warp\n")
    found = facts(page)
    assert found["Selected"] == "softmax_warp [250x1x1]"
    assert found["Time"].startswith("250 µs, from")
    assert found["Call"].startswith("cudaLaunchKernel") and found["Operator"] == "aten::_softmax"
    assert found["Line"].startswith("model.py:88 attend") and "first line" in found["Line"]
    counts = [page.inner_text("#count")]
    for key in ("Enter", "Shift+Enter"):
        page.keyboard.press(key)
        counts.append(page.inner_text("#count"))
    assert counts == ["2 of 4", "3 of 4", "2 of 4"]

    selected = []
    for key in ("ArrowDown", "Enter", "ArrowUp", "Enter", "ArrowRight"):
        page.keyboard.press(key)
        selected.append(page.inner_text("#selected").partition(" ")[0])
    assert selected == ["softmax_warp", "cudaLaunchKernel", "aten::_softmax", "softmax_warp", "say"]
    page.keyboard.press("Escape")
    assert page.is_hidden("#details")


def test_a_search_falls_back_on_lines_and_says_when_it_finds_nothing(page):
    for words, count in (("model.py:12", "8 found"), ("(.*", "none in this timeline"), ("", "")):
        page.fill("#search", words)
        assert page.inner_text("#count") == count


@pytest.mark.parametrize(
    ("row", "time", "count"),
    [("MT128", "300", 4), ("boo", "200", 4), ("small_1 ", "3.00", 4), ("12 forward", "1.800", 8)],
)
def test_a_click_on_a_row_finds_exactly_its_kernels(page, row, time, count):
    page.locator("tr.finds", has_text=row).first.locator("td").last.dispatch_event("click")
    assert facts(page)["Time"].startswith(time)
    assert page.inner_text("#count").endswith(f" of {count}")
    assert 0 <= page.locator("#details").bounding_box()["y"] < 600


def test_a_click_or_a_tap_selects_and_a_pan_leaves_no_stale_tip(page):
    page.touchscreen.tap(*page.evaluate(CENTRE, "softmax_warp"))
    assert facts(page)["Operator"] == "aten::_softmax"
    x, y = page.evaluate(CENTRE, QUOTED.replace("\t", "\\t"))
    page.mouse.click(x, y)
    assert facts(page)["Operator"] == "aten::add" and page.locator("#details b").count() == 0
    page.mouse.move(x + 1, y)
    assert "model.py:95 finish" in page.inner_text("#tip")
    before = page.inner_text("#range")
    page.keyboard.press("a")
    assert page.inner_text("#range") != before and page.is_hidden("#tip")


def test_two_fingers_zoom(page):
    box, touches = page.locator("#timeline").bounding_box(), page.context.new_cdp_session(page)
    before = page.evaluate("timeline.viewport.span")
    for kind, xs in (
        ("Start", (200, 240)),
        ("Move", (200, 280)),
        ("Move", (200, 320)),
        ("End", ()),
    ):
        points = [{"x": x, "y": box["y"] + 60, "id": n} for n, x in enumerate(xs)]
        touches.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    assert page.evaluate("timeline.viewport.span") == pytest.approx(before / 3)
    assert page.is_hidden("#details")


def test_the_wheel_scrolls_past_the_timeline(page):
    page.mouse.move(*page.evaluate(CENTRE, "softmax_warp"))
    top, view = page.evaluate("scrollY"), page.inner_text("#range")
    page.mouse.wheel(0, 200)
    page.wait_for_function("top => scrollY > top + 199", arg=top)
    assert page.inner_text("#range") == view


def test_deep_stacks_hide_no_operator_or_launch_and_unfold(page):
    levels = "Object.fromEntries(timeline.lanes.map((each) => [each.role, each.visible.length]))"
    assert page.evaluate(levels).items() >= {"python": 4, "operators": 1, "calls": 1}.items()
    page.keyboard.type("/deep.py(11)\n")
    assert page.evaluate(levels)["python"] == 12
    page.uncheck("#unfold")
    assert page.evaluate(levels)["python"] == 4


def test_a_page_of_ranks_says_whose_each_part_is_and_how_many_rows(page):
    titles = page.locator("h2").all_inner_texts()
    assert {"Timeline, rank 1", "The GPU's work, rank 1", "Operators, rank 1"} < set(titles)
    kernels = page.locator(".card", has_text="Kernels, all 2 ranks together")
    assert kernels.locator("tbody tr").count() == 19
    assert page.locator(".rows").all_inner_texts().count("19 rows: scroll for the rest") == 1


def assert_readable(page):
    assert page.evaluate(CUT_OFF) == []
    assert max(map(len, page.inner_text("main").split())) < 90


def test_long_names_keep_their_end_and_their_figures_on_a_phone(page):
    page.keyboard.type("/MT256\n")
    assert_readable(page)
    assert "MT128" in page.locator(".note", has_text="Slowest on it").inner_text()
    assert len(WIDE) == 700 and WIDE in page.text_content("#facts")
    names = page.locator("table", has_text="Dispatches").locator("td:first-child").all_inner_texts()
    assert "MT256" in names[0] and names[0].endswith("_WGM8 [1800x1x1]")
    assert "MT128" in names[2] and names[2].endswith("_WGM8 [300x1x1]")


def test_perfetto_gets_the_timeline_only_once_it_is_asked_for_and_answers(page):
    """A blank frame stands in for its tab."""
    asked, origin, trace = page.evaluate("""() => new Promise((done) => {
        const tab = document.body.appendChild(document.createElement("iframe")).contentWindow;
        let asked;
        window.open = (url) => ((asked = url), tab);
        tab.postMessage = (data, origin) => {
            const answer = { data: "PONG", origin: asked, source: tab };
            if (data === "PING") dispatchEvent(new MessageEvent("message", answer));
            else done([asked, origin, new TextDecoder().decode(data.perfetto.buffer)]);
        };
        byId("perfetto").click();
    })""")
    assert asked == origin == "https://ui.perfetto.dev"
    kernels = [each for each in json.loads(trace)["traceEvents"] if each["name"] == "softmax_warp"]
    assert [k["dur"] for k in kernels if k["args"].get("line") == "model.py:88 attend"] == [250] * 4


@pytest.mark.parametrize("values", [[26.7e6, 3.8e6, 46.1e6], [1e5] * 50 + [4e7], [0, 0]])
def test_the_charts_axis_holds_every_step_and_flattens_none(page, values):
    heights = page.evaluate(
        "(chart) => chart.values.map(chartAxis(chart).share)",
        {"values": values, "median": [sorted(values)[len(values) // 2]], "worst": [], "unit": "ns"},
    )
    assert max(heights) <= 1 and (min(heights) > 0.05 or not any(values))


def test_a_recordings_kernel_has_its_operator_and_the_text_of_its_line(browser, folder):
    recording = Path(__file__).parent / "released/operators.stepwatch"
    stepwatch.report(recording).write_html(folder / "recording.html")
    with opened(browser, folder / "recording.html", **PHONE) as page:
        page.keyboard.type("/vectorized_layer_norm\n")
        found = facts(page)
        assert found["Operator"].startswith("aten::native_layer_norm\ninputs [[8192, 2048]")
        assert "Inferred" in found["Operator"] and found["Module"].endswith(".norm")
        assert found["Line"].startswith("torch_fp32.py:13 forward\nnormed = self.norm(x)")
        assert_readable(page)


def test_the_simulators_and_the_gates_pages_are_readable_on_a_phone(browser, folder):
    (deep := folder / ("a_long_folder_name/" * 12)).mkdir(parents=True)
    work = ({"op": op, "unit": "AIC", "pipe": "CUBE", "cycles": 900} for op in (WIDE, NARROW))
    (deep / "s.jsonl").write_text("\n".join(map(json.dumps, [{"format": 1, "name": WIDE}, *work])))
    stepwatch.sim.launch(deep / "s.jsonl", out=None).write_html(folder / "sim.html")
    with opened(browser, folder / "sim.html", **PHONE) as page:
        page.locator("tr.finds", has_text="MT128").click()
        found = facts(page)
        assert found["Time"].startswith("900 cycles") and found["Line"].endswith("/s.jsonl:3")
        assert "MT128" in found["Selected"] and page.inner_text("#count") == "1 of 1"
        assert_readable(page)

        runs = (json.dumps({WIDE: 100 + run % 3, NARROW: 5}) for run in range(10))
        (history := folder / "history.jsonl").write_text("\n".join(runs))
        (result := folder / "result.json").write_text(json.dumps({WIDE: 200, NARROW: 5}))
        assert status_of("gate", result, "--history", history, "--html", folder / "gate.html") == 1
    with opened(browser, folder / "gate.html", **PHONE) as page:
        assert_readable(page)
        assert ["MT256" in each for each in page.locator(".plot h2").all_inner_texts()] == [1, 0]
