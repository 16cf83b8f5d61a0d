function listenToKeys(timeline) {
  const { slices, viewport } = timeline;
  const middle = () => (viewport.since + viewport.until) / 2;

  function selectFirst() {
    const work = slices.levels.filter((level) => level.lane.role === "work");
    const near = (work.length ? work : slices.levels).map((level) => slices.nearest(level, middle())).filter((i) => i !== NONE);
    const distance = (i) => Math.max(0, slices.start[i] - middle(), middle() - slices.end[i]);
    timeline.goTo(near.sort((a, b) => distance(a) - distance(b))[0]);
  }

  function moveAlong(step) {
    const { first, after } = slices.level(timeline.selected);
    timeline.goTo(clamp(timeline.selected + step, first, after - 1));
  }

  // To the next row that has anything in view.
  function moveAcross(step) {
    const i = timeline.selected;
    const time = (Math.max(slices.start[i], viewport.since) + Math.min(slices.end[i], viewport.until)) / 2;
    for (let at = slices.levelNumber[i] + step; slices.levels[at]; at += step) {
      const level = slices.levels[at];
      const found = level.depth < level.lane.visible.length ? slices.nearest(level, time) : NONE;
      if (found === NONE || slices.end[found] < viewport.since || slices.start[found] > viewport.until) continue;
      timeline.select(found);
      return timeline.scrollToSelection();
    }
  }

  function zoom(factor) {
    const start = slices.start[timeline.selected];
    viewport.zoom(factor, start >= viewport.since && start <= viewport.until ? start : middle());
  }

  const moving = (move, step) => () => (timeline.selected === NONE ? selectFirst() : move(step));
  const actions = new Map([
    ["arrowleft", moving(moveAlong, -1)],
    ["arrowright", moving(moveAlong, 1)],
    ["arrowup", moving(moveAcross, -1)],
    ["arrowdown", moving(moveAcross, 1)],
    ["enter", moving(() => timeline.goTo([...timeline.related][0] ?? NONE))],
    ["escape", () => timeline.select(NONE)],
    ["f", () => timeline.frameSelection()],
    ["a", () => viewport.pan(-0.15)],
    ["d", () => viewport.pan(0.15)],
    ...["w", "+", "="].map((key) => [key, () => zoom(0.6)]),
    ...["s", "-"].map((key) => [key, () => zoom(1 / 0.6)]),
  ]);
  timeline.canvas.addEventListener("keydown", (event) => {
    const action = actions.get(event.key.toLowerCase());
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}
