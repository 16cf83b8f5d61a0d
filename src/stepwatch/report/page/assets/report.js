pageData().then(({ timeline, chart }) => {
  if (timeline) new TimelineView(timeline);
  if (chart) showChart(byId("chart"), chart);
  repaint();
  document.body.dataset.ready = "true";
});
