// One slow step must neither leave the axis nor flatten the rest.
function chartAxis({ values, worst, unit, median: [median] }) {
  const most = Math.max(median, ...values, ...worst);
  return median > 1 && most > 8 * median ? logAxis(Math.min(median, ...values), most, unit) : linearAxis(most, unit);
}

function showChart(canvas, chart) {
  const { edges, values, worst, unit, noun, left_out: leftOut, marks, median: [median, medianText] } = chart;
  const [HEIGHT, TOP, BOTTOM] = [170, 16, 20];
  const axis = chartAxis(chart);
  const margin = axisWidth(penFor(canvas, HEIGHT), axis);
  const x = (edge) => margin + ((edge - edges[0]) / (edges.at(-1) - edges[0])) * (canvas.clientWidth - margin);
  const y = (value) => TOP + (1 - axis.share(value)) * (HEIGHT - TOP - BOTTOM);
  byId("chart-scale").hidden = !axis.isLogarithmic;

  function paint() {
    const pen = penFor(canvas, HEIGHT);
    drawGrid(pen, canvas, margin, y, axis);
    values.forEach((value, i) => {
      const room = x(edges[i + 1]) - x(edges[i]);
      const isBar = (canvas.clientWidth - margin) / values.length > 12 && values.length === edges.at(-1) - edges[0];
      const width = isBar ? Math.max(0.7 * room, room - 40) : room;
      const left = x(edges[i]) + (room - width) / 2;
      const fill = (from, height) => pen.fillRect(Math.floor(left), from, Math.max(1, Math.floor(left + width) - Math.floor(left)), height);
      pen.fillStyle = colour(i < leftOut ? "c-gap" : "c-device");
      pen.globalAlpha = 0.2;
      fill(y(worst[i] ?? value), y(0) - y(worst[i] ?? value));
      pen.globalAlpha = 1;
      fill(y(value) - 1, 2);
    });
    pen.fillStyle = colour("ink");
    for (let at = margin; at < canvas.clientWidth; at += 8) pen.fillRect(at, Math.round(y(median)), 4, 1);
    pen.textAlign = "center";
    pen.fillStyle = colour("critical");
    marks.forEach(([at]) => pen.fillText("▼", x(at - 0.5), TOP / 2));
    drawCounts(pen, canvas, (at) => x(at - 0.5), edges[0], edges.at(-1), HEIGHT - 7);
  }

  onHover(canvas, (event) => {
    const i = edges.findIndex((edge) => x(edge) > event.offsetX) - 1;
    if (i < 0) return null;
    const [first, last] = [edges[i] + 1, edges[i + 1]].map((each) => each.toLocaleString("en"));
    return [
      first === last ? `${noun} ${first}` : `${noun}s ${first} to ${last}`,
      `${amount(values[i], unit)}${first === last ? "" : " on average"}; the median is ${medianText}`,
      worst[i] > values[i] && `the slowest took ${amount(worst[i], unit)}`,
      i < leftOut && "left out of the figures",
      ...marks.filter(([at]) => Math.abs(x(at - 0.5) - event.offsetX) < 6).slice(0, 3).map(([at, why]) => `${noun} ${at} took ${why}`),
    ];
  });
  painters.push(paint);
}
