// The panel about the selected slice.
class Details {
  static MOST_CHOICES = 4;

  constructor(timeline) {
    Object.assign(this, { timeline, slices: timeline.slices, unit: timeline.data.unit });
    timeline.addEventListener("select", () => this.show());
    byId("frame").addEventListener("click", () => timeline.frameSelection());
    byId("deselect").addEventListener("click", () => {
      timeline.select(NONE);
      timeline.canvas.focus({ preventScroll: true });
    });
  }

  show() {
    const { slices, timeline } = this;
    byId("details").hidden = timeline.selected === NONE;
    if (timeline.selected === NONE) return;
    const i = slices.original(timeline.selected);
    const fullName = slices.label(i).full_name;
    const rows = [
      this.time(i),
      ...(slices.isWork(i) ? this.origin(i) : [this.launched()]),
      fullName && ["Name", element("details", {}, element("summary", {}, "in full"), element("code", {}, fullName))],
    ];
    byId("selected").textContent = slices.title(i);
    const row = ([term, ...parts]) => element("div", {}, element("dt", {}, term), element("dd", {}, ...parts.filter(Boolean)));
    byId("facts").replaceChildren(...rows.filter(Boolean).map(row));
  }

  note(words) {
    return words && element("small", {}, words);
  }

  link(i, words) {
    if (i === NONE) return words;
    const onclick = () => {
      this.timeline.canvas.focus({ preventScroll: true }); // this button is about to go
      this.timeline.goTo(i);
    };
    return element("button", { type: "button", className: "link", onclick }, words);
  }

  time(i) {
    const [{ slices }, label, lane] = [this, this.slices.label(i), this.slices.lane(i)];
    return [
      "Time",
      slices.timeText(i),
      this.note([lane.group, lane.name, slices.critical.has(i) && "on the critical path"].filter(Boolean).join(", ")),
      this.note(label.is_estimated && "Estimated: dispatches in one pass share its time equally."),
      this.note(label.is_instant && "The call's own length was not recorded."),
      this.note(label.remark),
    ];
  }

  origin(i) {
    const [{ slices }, origin, call] = [this, this.slices.origin(i), this.slices.callOf(i)];
    const isSimulated = this.unit === "cycles";
    if (!origin.call) return [origin.lines ? this.line(origin) : !isSimulated && ["Call", "not known", this.note("The trace has no launch for it.")]];
    const lag = slices.start[i] - slices.start[call];
    const when = `${amount(Math.abs(lag), this.unit)} ${lag < 0 ? "after it started: the clocks disagree" : "before it started"}`;
    return [
      ["Call", this.link(call, origin.call), this.note(call === NONE ? "It is not drawn." : when)],
      origin.operators && this.operator(origin, call),
      this.line(origin),
      origin.module && ["Module", origin.module],
      origin.label && ["Range", origin.label],
    ];
  }

  choices(all) {
    const rest = all.length - Details.MOST_CHOICES;
    return [all.length > 1 && this.note("one of"), ...all.slice(0, Details.MOST_CHOICES), rest > 0 && this.note(`and ${rest} more`)];
  }

  operator({ operators, inputs, operator_note: note }, call) {
    const slice = call === NONE ? NONE : this.slices.operatorOf(call);
    const names = operators.map((name) => element("div", {}, this.link(slice !== NONE && this.slices.label(slice).name === name ? slice : NONE, name)));
    return ["Operator", ...this.choices(names), this.note(inputs && `inputs ${inputs}`), this.note(note)];
  }

  line({ lines = [], callers = [], line_note: note }) {
    const line = ({ place, file, text }) =>
      element("div", { title: file ?? "" }, element("code", {}, place), text ? element("code", { className: "text" }, text) : "");
    return ["Line", !lines.length && "not known", ...this.choices(lines.map(line)), this.note(callers.join(", ")), this.note(note)];
  }

  launched() {
    const [{ slices }, work] = [this, [...this.timeline.related]];
    if (!work.length) return null;
    const isEstimated = work.some((i) => slices.label(i).is_estimated);
    const total = amount(work.reduce((sum, i) => sum + slices.end[i] - slices.start[i], 0), this.unit);
    const others = work.length > 1 ? ` and ${(work.length - 1).toLocaleString("en")} more` : "";
    const scope = this.timeline.data.detailed ? ", of those that are drawn" : "";
    return ["Launched", this.link(work[0], slices.title(work[0])), others, this.note(`${isEstimated ? "~" : ""}${total} on the device${scope}`)];
  }
}
