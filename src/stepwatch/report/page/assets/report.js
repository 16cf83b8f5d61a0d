pageData().then(({ timeline, chart, plots }) => {
  if (timeline) new TimelineView(timeline);
  if (chart) showChart(byId("chart"), chart);
  plots.forEach((plot, n) => showPlot(byId(`plot-${n}`), plot));
  repaint();
  document.body.dataset.ready = "true";
});
