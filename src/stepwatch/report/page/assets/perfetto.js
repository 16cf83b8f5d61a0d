const PERFETTO = "https://ui.perfetto.dev";

// The drawn slices in Chrome's format. Viewers know no cycles, so a cycle is a microsecond.
function chromeTrace(slices) {
  const scale = slices.data.unit === "cycles" ? 1 : 1e3;
  const [titles, spans, arrows, processes, threads] = [[], [], [], new Map(), new Map()];
  const title = (name, ids, args) => titles.push({ ph: "M", name, ...ids, args });
  for (const level of slices.levels) {
    const { lane, depth } = level;
    if (!processes.has(lane.group)) {
      processes.set(lane.group, 1 + processes.size);
      title("process_name", { pid: processes.size }, { name: lane.group || "stepwatch" });
    }
    // Viewers drop a slice that partly overlaps another, so those get threads of their own.
    if (depth > 0 && depth < lane.nested) threads.set(level, threads.get(lane.levels[0]));
    else {
      threads.set(level, { pid: processes.get(lane.group), tid: 1000 + threads.size });
      title("thread_name", threads.get(level), { name: lane.name });
    }
  }
  const at = (i) => ({ ...threads.get(slices.level(i)), ts: slices.start[i] / scale });
  for (const i of slices.start.keys()) {
    const [{ full_name: fullName, grid }, { operators, lines, module, operator_note, line_note }] = [slices.label(i), slices.origin(i)];
    const [operator, line] = [operators, lines?.map((each) => each.place)].map((each) => each?.join(" or "));
    const args = { full_name: fullName, grid, operator, operator_note, line, line_note: line && line_note, module };
    spans.push({ ph: "X", name: slices.label(slices.original(i)).name, ...at(i), dur: (slices.end[i] - slices.start[i]) / scale, args });
    const call = slices.callOf(i);
    if (call === NONE || slices.start[call] >= slices.start[i]) continue;
    arrows.push(...[["s", call], ["f", i]].map(([ph, end]) => ({ ph, name: "launch", cat: "ac2g", id: i, ...at(end), bp: "e" })));
  }
  return new Blob([JSON.stringify({ traceEvents: [...titles, ...spans, ...arrows] })], { type: "application/json" });
}

// Perfetto's page answers a PING once it is ready, and then takes the trace from this one.
function openInPerfetto(slices) {
  const say = (words) => (byId("perfetto-status").textContent = words);
  const tab = window.open(PERFETTO);
  if (!tab) return say("The browser blocked Perfetto's tab. Save the trace, and open it there.");
  say("Waiting for Perfetto…");
  const deadline = Date.now() + 60_000;
  const pinging = setInterval(() => {
    if (tab.closed || Date.now() > deadline) stop("Perfetto did not answer. Save the trace, and open it there.");
    else tab.postMessage("PING", "*"); // the tab has no origin until it has loaded
  }, 100);
  async function receive({ source, origin, data }) {
    if (source !== tab || origin !== PERFETTO || data !== "PONG") return;
    stop("");
    const buffer = await chromeTrace(slices).arrayBuffer();
    tab.postMessage({ perfetto: { buffer, title: document.title } }, PERFETTO);
  }
  function stop(words) {
    clearInterval(pinging);
    removeEventListener("message", receive);
    say(words);
  }
  addEventListener("message", receive);
}

function saveTrace(slices) {
  const href = URL.createObjectURL(chromeTrace(slices));
  element("a", { href, download: "timeline.json" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
