const PALE_TONES = new Set(["operator", "frame", "call", "label", "rest"]);

// Without its middle, if need be: the end of a name is often what tells it apart.
function fitted(pen, words, width) {
  const whole = pen.measureText(words).width;
  if (whole <= width) return words;
  const room = Math.floor((words.length * (width - 10)) / whole);
  const tail = room < 8 ? 0 : Math.floor(room * 0.4);
  return `${words.slice(0, Math.max(0, room - tail))}…${words.slice(words.length - tail)}`;
}

class TimelinePainter {
  constructor(timeline) {
    const { data, slices, viewport, left, width } = timeline;
    Object.assign(this, { timeline, data, slices, viewport, left, width });
    this.pen = penFor(timeline.canvas, timeline.height);
    this.fadesOffPath = byId("only-critical")?.checked;
  }

  x(time) {
    return this.left + clamp((time - this.viewport.since) / this.viewport.span, 0, 1) * this.width;
  }

  paint() {
    const { lanes, matches } = this.timeline;
    lanes.forEach((lane) => this.paintName(lane));
    this.paintAxis();
    for (const lane of lanes) {
      if (this.data.detailed) this.paintShade(lane);
      for (const level of lane.visible) {
        // What stands out goes on top, so that a match narrower than a pixel still shows.
        if (matches || this.fadesOffPath) this.paintLevel(level, 0.18, (i) => !this.standsOut(i));
        this.paintLevel(level, 1, (i) => this.standsOut(i));
      }
    }
    if (this.timeline.selected !== NONE) this.paintSelection();
  }

  standsOut(i) {
    const { matches, selected, related } = this.timeline;
    if (i === selected || related.has(i)) return true;
    if (matches) return matches.has(this.slices.original(i));
    return !this.fadesOffPath || this.slices.critical.has(i) || this.slices.lane(i).isBand;
  }

  paintName(lane) {
    const { pen, left, width } = this;
    const [isPath, middle] = [lane.role === "path", lane.top + lane.row / 2];
    pen.fillStyle = colour("band");
    pen.fillRect(left, lane.top, width, lane.height);
    pen.font = `600 ${FONT}`;
    pen.fillStyle = colour("ink");
    if (lane.hasHeading) pen.fillText(fitted(pen, lane.group, left + width), 0, lane.top - 9);
    if (!isPath) pen.font = FONT;
    pen.fillStyle = colour(isPath ? "critical" : "soft");
    const indent = lane.isBand ? 0 : 8;
    // "Stream #16(Kernel)" must keep its number.
    const room = left - indent - 2;
    const name = pen.measureText(lane.name).width > room ? lane.name.replace(/(?<=\d) ?\(.*\)$/, "") : lane.name;
    pen.fillText(fitted(pen, name, room), indent, middle);
    pen.font = FONT;
    if (!lane.canFold) return;
    pen.fillStyle = colour("c-device");
    pen.fillText(lane.isUnfolded ? "▴ fold" : `▾ ${lane.levels.length - lane.shown} more`, indent, middle + lane.row);
  }

  paintAxis() {
    const { pen, viewport: { since, until, span } } = this;
    const text = (time, step) => amount(time, this.data.unit, step, until);
    const room = Math.max(70, pen.measureText(text(until, span / 10)).width + 16);
    const step = Math.max(1, roundStep((span * room) / this.width));
    for (let time = Math.ceil(since / step) * step; time < until; time += step) {
      const [x, words] = [this.x(time), text(time, step)];
      pen.fillStyle = colour("line");
      pen.fillRect(Math.round(x), 4, 1, Timeline.AXIS - 4);
      for (const lane of this.timeline.lanes) pen.fillRect(Math.round(x), lane.top, 1, lane.height);
      pen.fillStyle = colour("soft");
      const length = pen.measureText(words).width;
      if (x + 4 + length <= this.left + this.width) pen.fillText(words, x + 4, 10);
      else if (time - step < since) pen.fillText(words, x - 4 - length, 10); // the only one
    }
  }

  paintShade(lane) {
    const [{ pen, viewport }, [since, until]] = [this, this.data.detailed];
    const bin = this.data.length / lane.busy.length;
    pen.fillStyle = colour(lane.role === "work" ? "c-device" : "c-gap");
    for (let i = Math.floor(viewport.since / bin); i * bin < viewport.until && i < lane.busy.length; i++) {
      pen.globalAlpha = (0.45 * lane.busy[i]) / 100;
      for (const [from, to] of [[i * bin, Math.min((i + 1) * bin, since)], [Math.max(i * bin, until), (i + 1) * bin]]) {
        const [a, b] = [Math.round(this.x(from)), Math.round(this.x(to))];
        if (b > a) pen.fillRect(a, lane.top + 1, b - a, lane.height - 2);
      }
    }
    pen.globalAlpha = 1;
  }

  paintLevel(level, alpha, isWanted) {
    const { pen, slices, viewport } = this;
    const { role, row } = level.lane;
    const [top, height] = [this.timeline.topOf(level) + 1, row - (role === "work" ? 5 : 2)];
    const narrowest = this.timeline.matches && alpha === 1 ? 2 : 0.7;
    let painted = 0;
    for (let i = slices.firstEndingAfter(level, viewport.since); i < level.after && slices.start[i] <= viewport.until; i++) {
      const [from, to] = [this.x(slices.start[i]), this.x(slices.end[i])];
      if (to < painted || !isWanted(i)) continue; // its pixel is taken
      const [{ tone }, width] = [slices.label(i), Math.max(to - from - (to - from > 4 ? 1 : 0), narrowest)];
      painted = from + width;
      pen.fillStyle = colour(tone === "call" && width <= 2 ? "c-host" : `c-${tone}`); // a pale sliver would not show
      pen.globalAlpha = PALE_TONES.has(tone) && width > 2 ? Math.max(alpha, 0.55) : alpha;
      pen.fillRect(from, top, width, height);
      if (width > 34) {
        pen.fillStyle = colour(PALE_TONES.has(tone) || alpha < 1 ? "ink" : "on-colour");
        pen.globalAlpha = Math.max(alpha, 0.6);
        pen.fillText(fitted(pen, slices.title(i), width - 8), from + 4, top + height / 2 + 0.5, width - 8);
      }
      if (slices.critical.has(i)) {
        pen.globalAlpha = alpha;
        pen.fillStyle = colour("critical");
        pen.fillRect(from, top + height + 1, Math.max(to - from, 0.7), 2);
      }
    }
    pen.globalAlpha = 1;
  }

  // A box round it and round what is related, and a line from each launch to its work.
  paintSelection() {
    const { pen, slices, timeline, viewport } = this;
    const isDrawn = (i) => slices.level(i).depth < slices.lane(i).visible.length;
    const isInView = (i) => slices.end[i] >= viewport.since && slices.start[i] <= viewport.until;
    const top = (i) => timeline.topOf(slices.level(i));
    const x = (i) => this.left + ((slices.start[i] - viewport.since) / viewport.span) * this.width;
    const own = [slices.original(timeline.selected), ...[...timeline.related].slice(0, 200)];
    pen.rect(this.left, 0, this.width, timeline.height);
    pen.clip();
    pen.strokeStyle = colour("ink");
    for (const i of new Set([timeline.selected, ...own].filter((i) => isDrawn(i) && isInView(i)))) {
      pen.lineWidth = timeline.related.has(i) ? 1 : 2;
      pen.strokeRect(this.x(slices.start[i]) - 1, top(i), this.x(slices.end[i]) - this.x(slices.start[i]) + 2, slices.lane(i).row - 1);
    }
    Object.assign(pen, { lineWidth: 1, globalAlpha: own.length > 12 ? 0.25 : 0.8 }).beginPath();
    for (const [work, call] of own.map((i) => [i, slices.callOf(i)])) {
      if (call === NONE || !isDrawn(call) || !isDrawn(work)) continue;
      pen.moveTo(x(call), top(call) + slices.lane(call).row);
      pen.lineTo(x(work), top(work));
    }
    pen.stroke();
  }
}
