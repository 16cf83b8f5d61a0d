function showTimeline(data) {
  const timeline = new Timeline(data);
  const { slices, viewport, lanes } = timeline;
  const folding = lanes.filter((lane) => lane.canFold);
  let frame = 0;

  function paint() {
    frame = 0;
    new TimelinePainter(timeline).paint();
    paintOverview(timeline);
  }

  function update() {
    const words = `${amount(viewport.span, data.unit)} from ${amount(viewport.since, data.unit, viewport.span / 100)}`;
    byId("range").textContent = `${words}, of ${amount(data.length, data.unit)}`;
    byId("unfold").checked = folding.every((lane) => lane.isUnfolded);
    frame ||= requestAnimationFrame(paint);
  }

  timeline.addEventListener("change", update);
  painters.push(paint);
  [listenToWheel, listenToPointers, listenToOverview, listenToKeys].forEach((listen) => listen(timeline));
  new Details(timeline);
  new Search(timeline);
  byId("zoom-in").addEventListener("click", () => viewport.zoom(0.5));
  byId("zoom-out").addEventListener("click", () => viewport.zoom(2));
  byId("zoom-all").addEventListener("click", () => viewport.show(0, data.length));
  byId("only-critical")?.addEventListener("change", update);
  byId("unfold").addEventListener("change", ({ target }) => timeline.unfold(folding, target.checked));
  byId("unfold").parentElement.hidden = !folding.length;
  byId("perfetto").addEventListener("click", () => openInPerfetto(slices));
  byId("save").addEventListener("click", () => saveTrace(slices));
  update();
  return timeline;
}

let timeline; // within reach of the browser's console

pageData().then((data) => {
  if (data.timeline) timeline = showTimeline(data.timeline);
  if (data.chart) showChart(byId("chart"), data.chart);
  data.plots.forEach((plot, n) => showPlot(byId(`plot-${n}`), plot));
  repaint();
  document.body.dataset.ready = "true";
});
