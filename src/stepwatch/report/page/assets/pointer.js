function timelineTip(timeline, x, y) {
  const [{ slices, data }, lane, time] = [timeline, timeline.laneAt(y), timeline.timeAt(x)];
  if (!lane) return null;
  if (x < timeline.left) return [lane.name, lane.group];
  const found = timeline.sliceAt(x, y, 2);
  if (found !== NONE) {
    const i = slices.original(found);
    const line = slices.origin(i).lines?.map((each) => each.place).join(" or ");
    return [slices.title(i), slices.timeText(i), line, slices.label(i).remark, slices.critical.has(i) && "on the critical path"];
  }
  if (!data.detailed || (time >= data.detailed[0] && time <= data.detailed[1])) return null;
  const busy = lane.busy[Math.floor((time / data.length) * lane.busy.length)];
  const hasShare = !lane.isBand && lane.role !== "ranges";
  return [hasShare && `${busy}% busy`, "outside the stretch that is drawn slice by slice"];
}

// A plain wheel scrolls the page. A trackpad's pinch arrives as a wheel with Ctrl.
function listenToWheel(timeline) {
  const wheel = (event) => {
    const [dx, dy] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 30 : 1));
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && !event.shiftKey && Math.abs(dx) <= Math.abs(dy)) return;
    event.preventDefault();
    if (zooms) timeline.viewport.zoom(Math.exp(clamp(dy * 0.01, -0.4, 0.4)), timeline.timeAt(Math.max(event.offsetX, timeline.left)));
    else timeline.viewport.pan((dx || dy) / timeline.width);
  };
  timeline.canvas.addEventListener("wheel", wheel, { passive: false });
}

// One pointer pans, two zoom, and one that stays where it went down selects.
function listenToPointers(timeline) {
  const { canvas, viewport } = timeline;
  const held = new Map(); // each pointer's last x
  let [hasMoved, reach] = [false, 0];
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    held.set(event.pointerId, event.offsetX);
    [hasMoved, reach] = [held.size > 1, event.pointerType === "touch" ? 12 : 3];
  });
  canvas.addEventListener("pointermove", ({ pointerId, offsetX: x }) => {
    const before = held.get(pointerId);
    if (before === undefined || !(hasMoved ||= Math.abs(x - before) > reach)) return;
    const other = [...held].find(([id]) => id !== pointerId)?.[1];
    if (other === undefined) viewport.pan((before - x) / timeline.width);
    else viewport.zoom(Math.max(20, Math.abs(before - other)) / Math.max(20, Math.abs(x - other)), timeline.timeAt(other));
    held.set(pointerId, x);
  });
  for (const type of ["pointerup", "pointercancel"]) canvas.addEventListener(type, (event) => held.delete(event.pointerId));
  canvas.addEventListener("click", ({ offsetX: x, offsetY: y }) => {
    if (hasMoved) return;
    const lane = timeline.laneAt(y);
    if (x < timeline.left) return lane?.canFold && timeline.unfold([lane], !lane.isUnfolded);
    timeline.select(timeline.sliceAt(x, y, reach));
    if (timeline.selected !== NONE) timeline.scrollToSelection();
  });
  canvas.addEventListener("dblclick", ({ offsetX: x }) => x >= timeline.left && viewport.zoom(0.3, timeline.timeAt(x)));
  onHover(canvas, (event) => (event.buttons || event.pointerType === "touch" ? null : timelineTip(timeline, event.offsetX, event.offsetY)));
  timeline.addEventListener("change", hideTip);
}
