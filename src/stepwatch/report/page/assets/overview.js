// The strip above the timeline: how busy the whole run was, where the matches are, and the view.
function paintOverview({ data, lanes, slices, matches, viewport, left, width }) {
  const HEIGHT = 26;
  const pen = penFor(byId("overview"), HEIGHT);
  const x = (time) => left + (time / data.length) * width;
  const work = lanes.filter((lane) => lane.role === "work");
  const counted = work.length ? work : lanes;
  const busy = counted[0].busy.map((_, bin) => counted.reduce((sum, lane) => sum + lane.busy[bin], 0));
  const fullest = Math.max(100, ...busy);
  pen.fillStyle = colour("soft");
  pen.fillText("overview", 0, HEIGHT / 2);
  pen.fillStyle = colour("band");
  pen.fillRect(left, 0, width, HEIGHT);
  pen.fillStyle = colour("c-rest");
  for (let at = 0; at < width; at++) {
    const [from, to] = [at, at + 1].map((each) => Math.floor((each / width) * busy.length));
    const bins = busy.slice(from, Math.max(to, from + 1));
    const tall = (bins.reduce((a, b) => a + b, 0) / bins.length / fullest) * (HEIGHT - 4);
    pen.fillRect(left + at, HEIGHT - tall, 1, tall);
  }
  pen.fillStyle = colour("ink");
  for (const at of new Set([...(matches ?? [])].map((i) => Math.floor(x(slices.start[i]))))) pen.fillRect(at, 0, 1, 6);
  pen.fillStyle = pen.strokeStyle = colour("c-device");
  if (data.detailed) pen.fillRect(x(data.detailed[0]), HEIGHT - 3, x(data.detailed[1]) - x(data.detailed[0]), 3);
  const frame = [x(viewport.since), 0.5, Math.max(2, x(viewport.until) - x(viewport.since) - 0.5), HEIGHT - 1];
  pen.strokeRect(...frame);
  pen.globalAlpha = 0.18;
  pen.fillRect(...frame);
}

function listenToOverview(timeline) {
  const overview = byId("overview");
  const centre = (event) => timeline.viewport.centre(((event.offsetX - timeline.left) / timeline.width) * timeline.data.length);
  overview.addEventListener("click", centre);
  overview.addEventListener("pointerdown", (event) => overview.setPointerCapture(event.pointerId));
  overview.addEventListener("pointermove", (event) => overview.hasPointerCapture(event.pointerId) && centre(event));
}
