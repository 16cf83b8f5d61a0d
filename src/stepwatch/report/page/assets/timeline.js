function unpack({ gaps, lengths, labels }) {
  let time = 0;
  const start = Float64Array.from(gaps, (gap) => (time += gap));
  return { start, end: start.map((each, i) => each + lengths[i]), labels };
}

// Slices of one level do not overlap, so their ends are in order too.
function firstEndingAfter({ end }, time) {
  let [low, high] = [0, end.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (end[middle] < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

class TimelineView {
  static AXIS = 22;
  static OVERVIEW = 26;
  static HOST_COLOURS = ["c-operator", "c-call", "c-label", "c-host"];

  constructor(data) {
    Object.assign(this, { data, canvas: byId("timeline"), overview: byId("overview"), lanes: [] });
    this.height = TimelineView.AXIS;
    if (data.path.gaps.length) {
      this.addLane({ label: "critical path", levels: [data.path], onDevice: true, isPath: true });
    }
    data.tracks.forEach((track, i) => this.addLane(track, track.group !== data.tracks[i - 1]?.group));
    const margin = (data.view[1] - data.view[0]) / 100;
    this.setView(data.view[0] - margin, data.view[1] + margin);
    this.listen();
    painters.push(() => this.paint());
  }

  addLane(track, beginsGroup) {
    const row = track.onDevice ? 22 : 16;
    const top = this.height + (beginsGroup ? 22 : 0);
    this.lanes.push({ ...track, levels: track.levels.map(unpack), top, row, beginsGroup });
    this.height = top + row * track.levels.length + 4;
  }

  get left() {
    return Math.min(150, this.canvas.clientWidth / 4);
  }

  get width() {
    return this.canvas.clientWidth - this.left;
  }

  timeAt(x) {
    return this.since + ((x - this.left) / this.width) * (this.until - this.since);
  }

  setView(since, until) {
    const { length, unit } = this.data;
    const span = clamp(until - since, Math.min(10, length), length);
    this.since = clamp(since, 0, length - span);
    this.until = this.since + span;
    const words = `${amount(span, unit)} from ${amount(this.since, unit, span / 100)}`;
    byId("range").textContent = `${words}, of ${amount(length, unit)}`;
    this.frame ||= requestAnimationFrame(() => this.paint());
  }

  zoom(factor, about = (this.since + this.until) / 2) {
    factor = Math.max(factor, Math.min(1, 10 / (this.until - this.since)));
    this.setView(about - (about - this.since) * factor, about + (this.until - about) * factor);
  }

  pan(pixels) {
    const shift = (pixels / this.width) * (this.until - this.since);
    this.setView(this.since + shift, this.until + shift);
  }

  listen() {
    const { canvas, overview } = this;
    const wheel = (event) => {
      if (event.offsetX < this.left) return; // over the names, the page scrolls
      event.preventDefault();
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX);
      else this.zoom(Math.exp(clamp(event.deltaY * (event.deltaMode ? 0.1 : 0.003), -1, 1)), this.timeAt(event.offsetX));
    };
    canvas.addEventListener("wheel", wheel, { passive: false });
    const centre = (event) => {
      const middle = ((event.offsetX - this.left) / this.width) * this.data.length;
      const half = (this.until - this.since) / 2;
      this.setView(middle - half, middle + half);
    };
    let dragged;
    for (const element of [canvas, overview]) {
      element.addEventListener("pointerdown", (event) => {
        element.setPointerCapture(event.pointerId);
        dragged = event.clientX;
        if (element === overview) centre(event);
      });
      element.addEventListener("pointermove", (event) => {
        if (!element.hasPointerCapture(event.pointerId)) return;
        if (element === overview) centre(event);
        else this.pan(dragged - event.clientX);
        dragged = event.clientX;
      });
    }
    canvas.addEventListener("dblclick", (event) => this.zoom(0.3, this.timeAt(event.offsetX)));
    const keys = {
      ArrowLeft: () => this.pan(-120),
      ArrowRight: () => this.pan(120),
      ArrowUp: () => this.zoom(0.6),
      ArrowDown: () => this.zoom(1 / 0.6),
    };
    canvas.addEventListener("keydown", (event) => {
      if (event.key in keys) event.preventDefault();
      keys[event.key]?.();
    });
    byId("zoom-in").addEventListener("click", () => this.zoom(0.5));
    byId("zoom-out").addEventListener("click", () => this.zoom(2));
    byId("zoom-all").addEventListener("click", () => this.setView(0, this.data.length));
    byId("only-critical").addEventListener("change", () => this.paint());
    onHover(canvas, (event) => (event.buttons ? null : this.describe(event.offsetX, event.offsetY)));
  }

  describe(x, y) {
    const lane = this.lanes.findLast((each) => each.top <= y);
    const level = lane?.levels[Math.floor((y - lane.top) / lane.row)];
    if (!level) return null;
    if (x < this.left) return [lane.label, lane.group];
    const { unit, labels, length } = this.data;
    const exact = firstEndingAfter(level, this.timeAt(x));
    const i = level.start[exact] <= this.timeAt(x) ? exact : firstEndingAfter(level, this.timeAt(x - 2));
    if (level.start[i] <= this.timeAt(x + 2)) {
      const [name, , detail] = labels[level.labels[i] >> 1];
      const took = level.end[i] - level.start[i];
      const when = `${amount(took, unit)}, from ${amount(level.start[i], unit, took / 10)}`;
      return [name, when, detail, level.labels[i] & 1 && "on the critical path"];
    }
    const [since, until] = this.data.detailed ?? [0, length];
    if (!lane.busy || (this.timeAt(x) >= since && this.timeAt(x) <= until)) return null;
    const busy = lane.busy[Math.floor((this.timeAt(x) / length) * lane.busy.length)];
    return [`${busy}% busy`, "outside the stretch that is drawn slice by slice"];
  }

  paint() {
    this.frame = 0;
    const pen = penFor(this.canvas, this.height);
    const scale = this.width / (this.until - this.since);
    const left = this.left;
    const x = (time) => clamp(left + (time - this.since) * scale, left, left + this.width);
    this.paintNames(pen);
    this.paintAxis(pen, x);
    const fades = byId("only-critical").checked;
    for (const lane of this.lanes) {
      if (this.data.detailed && lane.busy) this.paintShade(pen, lane, x);
      lane.levels.forEach((level, depth) => this.paintLevel(pen, lane, level, depth, x, fades));
    }
    this.paintOverview();
  }

  paintNames(pen) {
    for (const lane of this.lanes) {
      pen.fillStyle = colour("band");
      pen.fillRect(this.left, lane.top, this.width, lane.row * lane.levels.length);
      if (lane.beginsGroup) {
        pen.font = `600 ${FONT}`;
        pen.fillStyle = colour("ink");
        pen.fillText(fitted(lane.group, this.canvas.clientWidth), 0, lane.top - 9);
      }
      pen.font = lane.isPath ? `600 ${FONT}` : FONT;
      pen.fillStyle = colour(lane.isPath ? "critical" : "soft");
      pen.fillText(fitted(lane.label, this.left - 8), lane.isPath ? 0 : 8, lane.top + lane.row / 2);
      pen.font = FONT;
    }
  }

  paintAxis(pen, x) {
    const step = Math.max(1, roundStep(((this.until - this.since) * 110) / this.width));
    for (let time = Math.ceil(this.since / step) * step; time < this.until; time += step) {
      pen.fillStyle = colour("line");
      pen.fillRect(Math.round(x(time)), 4, 1, this.height);
      pen.fillStyle = colour("soft");
      pen.fillText(amount(time, this.data.unit, step, this.until), x(time) + 4, 10);
    }
  }

  paintShade(pen, lane, x) {
    const [since, until] = this.data.detailed;
    const bin = this.data.length / lane.busy.length;
    pen.fillStyle = colour(lane.onDevice ? "c-device" : "c-gap");
    for (let i = Math.floor(this.since / bin); i * bin < this.until && i < lane.busy.length; i++) {
      pen.globalAlpha = (0.45 * lane.busy[i]) / 100;
      for (const [from, to] of [[i * bin, Math.min((i + 1) * bin, since)], [Math.max(i * bin, until), (i + 1) * bin]]) {
        const [a, b] = [Math.round(x(from)), Math.round(x(to))];
        if (b > a) pen.fillRect(a, lane.top + 1, b - a, lane.row * lane.levels.length - 2);
      }
    }
    pen.globalAlpha = 1;
  }

  paintLevel(pen, lane, level, depth, x, fades) {
    const top = lane.top + depth * lane.row + 1;
    let painted = 0;
    for (let i = firstEndingAfter(level, this.since); level.start[i] <= this.until; i++) {
      const [from, to] = [x(level.start[i]), x(level.end[i])];
      if (to < painted) continue; // its pixel is taken
      const width = Math.max(to - from - (to - from > 4), 0.7);
      painted = from + width;
      const [name, tone] = this.data.labels[level.labels[i] >> 1];
      const isCritical = level.labels[i] & 1;
      const height = lane.row - (lane.onDevice && !lane.isPath ? 5 : 2);
      pen.globalAlpha = fades && !isCritical ? 0.18 : 1;
      pen.fillStyle = colour(tone < 0 ? TimelineView.HOST_COLOURS[-tone - 1] : `c-${tone}`);
      if (tone === -2 && width < 2) pen.fillStyle = colour("c-host"); // a pale sliver would not show
      pen.fillRect(from, top, width, height);
      if (width > 34) {
        pen.fillStyle = colour(lane.onDevice ? "on-colour" : "ink");
        pen.fillText(fitted(name, width - 8), from + 4, top + height / 2 + 0.5);
      }
      if (isCritical && !lane.isPath) {
        pen.fillStyle = colour("critical");
        pen.fillRect(from, top + height + 1, Math.max(to - from, 0.7), 2);
      }
    }
    pen.globalAlpha = 1;
  }

  paintOverview() {
    const [height, { length, tracks, detailed }] = [TimelineView.OVERVIEW, this.data];
    const pen = penFor(this.overview, height);
    const [left, width] = [this.left, this.width];
    const onDevice = tracks.filter((track) => track.onDevice);
    const shown = onDevice.length ? onDevice : tracks;
    this.fullest ??= Math.max(100, ...shown[0].busy.map((_, i) => shown.reduce((sum, track) => sum + track.busy[i], 0)));
    const fullest = this.fullest;
    const x = (time) => left + (time / length) * width;
    pen.fillStyle = colour("soft");
    pen.fillText(fitted("overview", left), 0, height / 2);
    pen.fillStyle = colour("band");
    pen.fillRect(left, 0, width, height);
    pen.fillStyle = colour("c-rest");
    for (let at = 0; at < width; at++) {
      const bins = shown[0].busy.length;
      const [from, to] = [at, at + 1].map((each) => Math.floor((each / width) * bins));
      const mean = (busy) => busy.slice(from, Math.max(to, from + 1)).reduce((a, b) => a + b, 0) / Math.max(1, to - from);
      const tall = (shown.reduce((sum, track) => sum + mean(track.busy), 0) / fullest) * (height - 4);
      pen.fillRect(left + at, height - tall, 1, tall);
    }
    pen.fillStyle = pen.strokeStyle = colour("c-device");
    if (detailed) pen.fillRect(x(detailed[0]), height - 3, x(detailed[1]) - x(detailed[0]), 3);
    const frame = [x(this.since), 0.5, Math.max(2, x(this.until) - x(this.since) - 0.5), height - 1];
    pen.strokeRect(...frame);
    pen.globalAlpha = 0.18;
    pen.fillRect(...frame);
  }
}

function fitted(words, width) {
  const room = Math.floor(width / 6.3);
  return words.length <= room ? words : `${words.slice(0, Math.max(0, room - 1))}…`;
}
