"""The HTML page, in a real browser."""

import json
import sys
from pathlib import Path

import pytest
from browser import opened
from helpers import STEPWATCH, execute, script, status_of
from simulated_device import SimulatedDevice
from traced_programs import Program, read_back

import stepwatch

HOSTILE = "</script><img src=x onerror=alert(1)>"


def imported(folder):
    def step(p):
        p.think(30, HOSTILE)
        p.launch(HOSTILE, 400)
        for _ in range(3):
            p.launch("brief", 2)

    p = Program().run(step)
    titles = (
        {"ph": "M", "name": f"{kind}_name", "pid": 1, "tid": 1} for kind in ("process", "thread")
    )
    p.events += [each | {"args": {"name": HOSTILE}} for each in titles]
    return stepwatch.report(p.save(folder / "<img src=x onerror=alert(2)>.json"))


def measured(folder):
    device = SimulatedDevice()
    with stepwatch.watch(device=device, kernels="exact", unit=HOSTILE, quiet=True) as w:
        for _ in range(40):
            with w.phase(HOSTILE):
                for name, ns in ((HOSTILE, 900_000), ("brief", 2_000), ("brief", 2_000)):
                    device.queue.launch(name, ns)
            w.wait()
            w.step()
    return w.report()


def simulated(folder):
    work = ((HOSTILE, 9_000), ("brief", 2), ("brief", 2))
    lines = [{"op": op, "unit": "AIC", "pipe": "CUBE", "cycles": cycles} for op, cycles in work]
    path = folder / "stream.jsonl"
    path.write_text("\n".join(map(json.dumps, [{"format": 1, "name": HOSTILE}, *lines])))
    return stepwatch.sim.launch(path, out=None)


def test_the_page_opens_on_findings_that_lead_to_their_source(browser, tmp_path):
    code = f"""
        import stepwatch, time
        def slow():
            time.sleep(0.005)  # {HOSTILE}
        for _ in (w := stepwatch.watch(range(80), device="cpu", quiet=True)):
            slow()
        w.report().write_html("page.html")
    """
    execute(sys.executable, script(tmp_path, code), cwd=tmp_path)
    with opened(browser, tmp_path / "page.html") as page:
        assert page.locator(".card h2").first.inner_text() == "Findings"
        page.get_by_role("link", name="program.py:4 slow").click()
        assert f"time.sleep(0.005)  # {HOSTILE}" in page.locator("tr:target").inner_text()
        assert "program.py:4 slow" in page.locator(".flame button.own").all_inner_texts()


def picture(page):
    page.evaluate("new Promise(requestAnimationFrame)")
    return page.evaluate("document.getElementById('timeline').toDataURL()")


@pytest.mark.parametrize("make", [imported, measured, simulated])
def test_a_page_hovers_zooms_pans_and_sorts_with_names_as_text(browser, tmp_path, make):
    make(tmp_path).write_html(tmp_path / "page.html")
    with opened(browser, tmp_path / "page.html") as page:
        page.locator("#timeline").scroll_into_view_if_needed()
        box, tips = page.locator("#timeline").bounding_box(), []
        for x in (600, 640, 680):
            page.mouse.move(box["x"] + x, box["y"] + box["height"] - 15)
            tips.append(page.inner_text("#tip") if page.is_visible("#tip") else "")
        assert any(tip.startswith(HOSTILE) and "on the critical path" in tip for tip in tips)

        views = [(page.inner_text("#range"), picture(page))]
        page.keyboard.down("Control")
        page.mouse.wheel(0, -300)
        page.keyboard.up("Control")
        page.wait_for_function("was => byId('range').textContent != was", arg=views[0][0])
        views.append((page.inner_text("#range"), picture(page)))
        page.mouse.down()
        page.mouse.move(box["x"] + 400, box["y"] + 40)
        page.mouse.up()
        views.append((page.inner_text("#range"), picture(page)))
        assert len({words for words, _ in views}) == len({drawn for _, drawn in views}) == 3
        assert views[1][0].split(" from ")[0] == views[2][0].split(" from ")[0]

        count = page.locator("th", has_text="Count" if make is simulated else "Dispatches")
        table = page.locator("table", has=count).first
        names = table.locator("tbody td:first-child")
        assert names.all_inner_texts() == [HOSTILE, "brief"]
        count.click()
        assert names.all_inner_texts() == ["brief", HOSTILE]
        count.click()
        assert names.all_inner_texts() == [HOSTILE, "brief"]
        assert page.locator("img").count() == 0


def test_a_page_follows_the_systems_theme_and_its_own_switch(browser, tmp_path):
    imported(tmp_path).write_html(path := tmp_path / "page.html")

    def look(page):
        return page.evaluate("getComputedStyle(document.body).backgroundColor"), picture(page)

    with opened(browser, path, color_scheme="dark") as dark, opened(browser, path) as light:
        assert all(one != other for one, other in zip(look(dark), look(light), strict=True))
        light.click("#theme")
        assert look(light) == look(dark)


def test_a_report_shows_itself_in_a_notebook(browser, tmp_path):
    (path := tmp_path / "cell.html").write_text(imported(tmp_path)._repr_html_(), "utf-8-sig")
    with opened(browser, path) as page:
        assert page.frames[-1].inner_text("h1") == "Bound by the GPU"
        assert page.locator("body > *").count() == 1


def test_a_large_trace_makes_a_small_page_that_says_what_it_leaves_out(browser, tmp_path):
    p = Program()
    for _ in range(20):
        p.run(read_back, 1_000).ends.clear()
    stepwatch.report(p.save(tmp_path / "t.json")).write_html(path := tmp_path / "page.html")
    assert path.stat().st_size < 500_000
    with opened(browser, path) as page:
        assert "Of 120,000 slices, 60,000 are drawn" in page.inner_text("main")
        page.click("#zoom-all")
        box = page.locator("#timeline").bounding_box()
        page.mouse.move(box["x"] + 200, box["y"] + box["height"] - 15)
        assert "% busy" in page.inner_text("#tip")


def test_every_command_writes_a_page_that_opens(browser, tmp_path, opencl):
    record, stream = (
        tmp_path / "perf.json",
        Path(__file__).parent / "streams" / "unprimed_ping_pong.jsonl",
    )
    (empty := tmp_path / "empty.json").write_text("[]")
    commands = {
        ("demo", "--device", "opencl", "--seconds", 0.2, "--perf-json", record): "Bound by",
        ("demo", "boids", "--device", "opencl", "--seconds", 0.2): "Bound by",
        ("demo", "--device", "cpu", "--seconds", 0.1): "Bound by the host",
        ("report", record): "Bound by",
        ("report", empty): "No device work",
        ("sim", stream, "--out", tmp_path): "This kernel is faulty",
    }
    path = tmp_path / "page.html"
    for command, headline in commands.items():
        assert status_of(*command, "--html", path) == (command[0] == "sim")
        with opened(browser, path) as page:
            assert page.inner_text("h1").startswith(headline)


def test_run_writes_a_page_and_a_trace(browser, tmp_path, opencl):
    code = """
        from stepwatch.demos.life import new_board
        from stepwatch.collect.devices import registry
        device = registry.discover("opencl")[0]
        board = new_board(device, 64)
        for _ in range(50):
            board.step(device.native)
        board.read()
    """
    outputs = ("--html", tmp_path / "page.html", "--trace", tmp_path / "trace.json")
    execute(*STEPWATCH, "run", "--kernels", "exact", *outputs, script(tmp_path, code))
    assert stepwatch.report(tmp_path / "trace.json").to_dict()["kernels"][0]["count"] == 50
    with opened(browser, tmp_path / "page.html") as page:
        assert page.is_visible("#timeline")
        assert "50 steps" in page.inner_text(".subject")
