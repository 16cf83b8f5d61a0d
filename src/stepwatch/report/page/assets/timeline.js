// Where each lane and slice lies, and which are selected or found.
class Timeline extends EventTarget {
  static AXIS = 22;
  static HEADING = 22;
  static NARROW = 520;

  canvas = byId("timeline");
  selected = NONE;
  related = new Set(); // the selection's call, or the work that it launched
  matches = null;

  constructor(data) {
    super();
    Object.assign(this, { data, slices: new Slices(data) });
    this.lanes = this.slices.lanes;
    this.viewport = new Viewport(data.length, () => this.announce("change"));
    this.viewport.frame(...data.view, 0.01);
    this.layOut();
  }

  announce(what) {
    this.dispatchEvent(new Event(what));
  }

  layOut() {
    let [top, group] = [Timeline.AXIS, ""];
    for (const lane of this.lanes) {
      lane.hasHeading = lane.group !== group;
      lane.top = top + (lane.hasHeading ? Timeline.HEADING : 0);
      lane.row = lane.role === "work" || lane.role === "path" ? 22 : 16;
      lane.canFold = lane.levels.length > lane.shown;
      lane.visible = lane.isUnfolded ? lane.levels : lane.levels.slice(0, lane.shown);
      lane.height = lane.row * lane.visible.length;
      [top, group] = [lane.top + lane.height + 4, lane.group];
    }
    this.height = top;
    this.canvas.style.height = `${top}px`;
    this.announce("change");
  }

  unfold(lanes, isUnfolded) {
    for (const lane of lanes) lane.isUnfolded = isUnfolded;
    this.layOut();
  }

  get left() {
    return this.canvas.clientWidth < Timeline.NARROW ? 84 : 150;
  }

  get width() {
    return this.canvas.clientWidth - this.left;
  }

  timeAt(x) {
    return this.viewport.since + ((x - this.left) / this.width) * this.viewport.span;
  }

  topOf({ lane, depth }) {
    return lane.top + depth * lane.row;
  }

  laneAt(y) {
    return this.lanes.find((lane) => y >= lane.top && y < lane.top + lane.height);
  }

  // `reach` is in pixels, since a finger is less exact than a mouse.
  sliceAt(x, y, reach) {
    const distance = (level) => Math.abs(this.topOf(level) + level.lane.row / 2 - y) - level.lane.row / 2;
    const levels = this.lanes.flatMap((lane) => lane.visible).filter((level) => distance(level) <= reach);
    const near = (level) => this.slices.nearest(level, this.timeAt(x), (reach / this.width) * this.viewport.span);
    const found = levels.sort((a, b) => distance(a) - distance(b)).map(near);
    return x < this.left ? NONE : (found.find((i) => i !== NONE) ?? NONE);
  }

  select(i) {
    const call = i === NONE ? NONE : this.slices.callOf(this.slices.original(i));
    this.selected = i;
    this.related = new Set(i === NONE ? [] : call === NONE ? this.slices.launchedBy(i) : [call]);
    this.announce("select");
    this.announce("change");
  }

  // Selects a slice, and moves the view and the page no more than it takes to see it.
  goTo(i) {
    if (i === NONE) return;
    const [{ slices, viewport }, level] = [this, this.slices.level(i)];
    const [start, end] = [slices.start[i], slices.end[i]];
    if (level.depth >= level.lane.visible.length) this.unfold([level.lane], true);
    const widest = slices.label(i).is_instant || end === start ? Infinity : ((end - start) * this.width) / 6;
    if (viewport.span > widest) viewport.centre((start + end) / 2, widest / 4);
    else if (end - start > viewport.span) viewport.centre(clamp(viewport.since + viewport.span / 2, start, end));
    else if (start < viewport.since || end > viewport.until) viewport.centre((start + end) / 2);
    this.select(i);
    this.scrollToSelection();
  }

  // Clear of the toolbar and the details, which stick to the window's edges.
  scrollToSelection() {
    const level = this.slices.level(this.selected);
    const top = this.canvas.getBoundingClientRect().top + this.topOf(level);
    const [least, most] = [byId("toolbar").offsetHeight + 8, innerHeight - byId("details").offsetHeight - level.lane.row - 8];
    scrollBy(0, top - clamp(top, least, Math.max(least, most)));
  }

  // The selection, with its call or its work.
  frameSelection() {
    if (this.selected === NONE) return;
    const [own, { start, end }] = [[this.selected, ...this.related], this.slices];
    const since = own.reduce((least, i) => Math.min(least, start[i]), Infinity);
    this.viewport.frame(since, own.reduce((most, i) => Math.max(most, end[i]), 0), 0.15);
  }

  highlight(matches) {
    this.matches = matches && new Set(matches);
    this.announce("change");
  }
}
