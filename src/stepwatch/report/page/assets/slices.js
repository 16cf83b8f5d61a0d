const NONE = -1;

function runningSums(differences) {
  let sum = 0;
  return Float64Array.from(differences, (each) => (sum += each));
}

// The timeline's slices, by number. A level is a run of numbers, in order of time.
class Slices {
  constructor(data) {
    this.data = data;
    this.start = runningSums(data.starts);
    this.end = this.start.map((start, i) => start + data.lengths[i]);
    this.link = runningSums(data.links);
    this.critical = new Set(runningSums(data.critical));
    this.levels = [];
    this.levelNumber = new Uint16Array(this.start.length);
    this.lanes = data.lanes.map((lane) => ({ ...lane, isBand: lane.role === "path" || lane.role === "steps" }));
    for (const lane of this.lanes) lane.levels = lane.sizes.map((size, depth) => this.addLevel(lane, size, depth));
  }

  addLevel(lane, size, depth) {
    const first = this.levels.at(-1)?.after ?? 0;
    this.levelNumber.fill(this.levels.length, first, first + size);
    this.levels.push({ lane, depth, first, after: first + size });
    return this.levels.at(-1);
  }

  level = (i) => this.levels[this.levelNumber[i]];
  lane = (i) => this.level(i).lane;
  label = (i) => this.data.labels[this.data.label[i]];
  origin = (i) => this.data.origins[this.data.origin[i]];
  isWork = (i) => this.lane(i).role === "work";
  callOf = (i) => (this.isWork(i) ? this.link[i] : NONE);
  // A piece of the critical path may stand for a kernel.
  original = (i) => (this.lane(i).isBand && this.link[i] !== NONE ? this.link[i] : i);

  title(i) {
    const { name, grid } = this.label(this.original(i));
    return grid ? `${name} ${grid}` : name;
  }

  where(test) {
    return [...this.start.keys()].filter(test);
  }

  // Slices of one level do not overlap, so their ends are in order too.
  firstEndingAfter({ first, after }, time) {
    while (first < after) {
      const middle = (first + after) >> 1;
      if (this.end[middle] < time) first = middle + 1;
      else after = middle;
    }
    return first;
  }

  nearest(level, time, reach = Infinity) {
    const next = this.firstEndingAfter(level, time);
    const ahead = next < level.after ? Math.max(0, this.start[next] - time) : Infinity;
    const behind = next > level.first ? time - this.end[next - 1] : Infinity;
    if (level.first === level.after || Math.min(ahead, behind) > reach) return NONE;
    return ahead <= behind ? next : next - 1;
  }

  // The innermost one round a call.
  operatorOf(call) {
    const { track } = this.lane(call);
    const lane = this.lanes.find((each) => each.track === track && each.role === "operators");
    const middle = (this.start[call] + this.end[call]) / 2;
    const round = (lane?.levels ?? []).map((level) => this.nearest(level, middle, 0));
    return round.findLast((i) => i !== NONE && this.start[i] <= this.start[call]) ?? NONE;
  }

  // The work of a call, or of the calls inside any other slice of the host.
  launchedBy(host) {
    const { track, role, isBand } = this.lane(host);
    if (isBand || role === "work") return [];
    const isInside = (call) =>
      role !== "calls" && this.lane(call).track === track && this.start[call] >= this.start[host] && this.start[call] < this.end[host];
    const isOwn = (call) => call === host || (call !== NONE && isInside(call));
    return this.where((i) => isOwn(this.callOf(i))).sort((a, b) => this.start[a] - this.start[b]);
  }

  timeText(i) {
    const { is_estimated: isEstimated, is_instant: isInstant } = this.label(this.original(i));
    const [length, { unit }] = [this.end[i] - this.start[i], this.data];
    const start = amount(this.start[i], unit, Math.max(1, length / 10));
    return isInstant ? `at ${start}` : `${isEstimated ? "~" : ""}${amount(length, unit)}, from ${start}`;
  }
}
