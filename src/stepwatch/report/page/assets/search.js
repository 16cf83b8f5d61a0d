// Finds slices: by words that are typed, or exactly those of a table's row.
class Search {
  box = byId("search");
  found = [];
  isSearching = false;

  constructor(timeline) {
    Object.assign(this, { timeline, slices: timeline.slices });
    this.groups = this.groupSlices();
    this.box.addEventListener("input", () => this.show(this.byWords(this.box.value)));
    this.box.addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.step(event.shiftKey ? -1 : 1);
      if (event.key !== "ArrowDown") return;
      event.preventDefault();
      timeline.canvas.focus({ preventScroll: true });
    });
    byId("next").addEventListener("click", () => this.step(1));
    byId("previous").addEventListener("click", () => this.step(-1));
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target === this.box || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      this.box.focus();
      this.box.select();
    });
    timeline.addEventListener("select", () => this.showCount());
    document.querySelectorAll("[data-finds]").forEach((name) => this.linkRow(name));
  }

  // Slices of one label and origin match together, and there are far fewer of those.
  groupSlices() {
    const [groups, { slices }] = [new Map(), this];
    for (const i of slices.where((i) => slices.lane(i).role !== "path")) {
      const key = slices.data.label[i] * slices.data.origins.length + slices.data.origin[i];
      if (!groups.has(key)) {
        const [{ name, grid, full_name: fullName }, { operators = [], lines = [], module }] = [slices.label(i), slices.origin(i)];
        const places = lines.map((line) => line.place);
        const texts = [[name, grid, fullName], [name, ...operators, ...places, module]].map((each) => each.join(" ").toLowerCase());
        groups.set(key, { name, grid, operators, places, texts, isWork: slices.isWork(i), members: [] });
      }
      groups.get(key).members.push(i);
    }
    return [...groups.values()];
  }

  // By name or, where no name has all the words, by what launched them.
  byWords(text) {
    const words = text.toLowerCase().split(/\s+/).filter(Boolean);
    if (!words.length) return null;
    const having = (at) => this.groups.filter(({ texts }) => words.every((word) => texts[at].includes(word)));
    return having(0).length ? having(0) : having(1);
  }

  // In a table of operators, a kernel that has none stands for itself.
  byRow({ name, grid, operator, line }) {
    const matches = (group) =>
      (!name || group.name === name) &&
      (!grid || group.grid === grid) &&
      (!line || group.places.includes(line)) &&
      (!operator || group.operators.includes(operator) || group.name === operator);
    return this.groups.filter((group) => group.isWork && matches(group));
  }

  linkRow(name) {
    const query = JSON.parse(name.dataset.finds);
    const groups = this.byRow(query);
    if (!groups.length && !query.name) return; // a line that launches nothing
    const button = element("button", { type: "button", className: "find" }, ...name.childNodes);
    name.append(button);
    name.closest("tr").classList.add("finds");
    name.closest("tr").addEventListener("click", (event) => {
      if (event.detail && !getSelection().isCollapsed && name.closest("tr").contains(getSelection().anchorNode)) return; // text is being copied
      this.box.value = Object.values(query).filter(Boolean).join(" ");
      byId("timeline-card").scrollIntoView();
      this.timeline.canvas.focus({ preventScroll: true });
      this.timeline.select(NONE);
      this.show(groups);
      this.step(1);
    });
  }

  // The device's work comes first, then the host's, each in order of time.
  show(groups) {
    const { start, isWork } = this.slices;
    this.found = (groups ?? []).flatMap((group) => group.members).sort((a, b) => isWork(b) - isWork(a) || start[a] - start[b]);
    this.timeline.highlight(this.found.length ? this.found : null);
    this.isSearching = Boolean(groups);
    byId("next").disabled = byId("previous").disabled = !this.found.length;
    this.showCount();
  }

  showCount() {
    const [at, count] = [this.found.indexOf(this.timeline.selected) + 1, this.found.length];
    const [place, all] = [at, count].map((number) => number.toLocaleString("en"));
    const words = at ? `${place} of ${all}` : count ? `${all} found` : "none in this timeline";
    byId("count").textContent = this.isSearching ? words : "";
  }

  // The first step goes to the first match in view, or the next after it.
  step(by) {
    const { found, slices, timeline } = this;
    if (!found.length) return;
    const at = found.indexOf(timeline.selected);
    const isAhead = (i) => slices.isWork(i) === slices.isWork(found[0]) && slices.start[i] >= timeline.viewport.since;
    timeline.goTo(at < 0 ? (found.find(isAhead) ?? found[0]) : found.at((at + by) % found.length));
  }
}
