function showChart(canvas, { edges, values, worst, unit, noun, left_out: leftOut, marks }) {
  const [HEIGHT, LEFT, TOP, BOTTOM] = [160, 92, 8, 20];
  const steady = values.slice(leftOut < values.length ? leftOut : 0).sort((a, b) => a - b);
  const median = steady[steady.length >> 1];
  // One slow step must not flatten the rest, so a tall one is cut and marked.
  const top = 1.12 * Math.min(Math.max(...values, ...worst), 3 * steady[Math.floor(0.95 * (steady.length - 1))]) || 1;
  const x = (edge) => LEFT + ((edge - edges[0]) / (edges.at(-1) - edges[0])) * (canvas.clientWidth - LEFT);
  const y = (value) => TOP + (1 - Math.min(value, top) / top) * (HEIGHT - TOP - BOTTOM);

  function paint() {
    const pen = penFor(canvas, HEIGHT);
    drawGrid(pen, canvas, LEFT, y, top, unit);
    values.forEach((value, i) => {
      const room = x(edges[i + 1]) - x(edges[i]);
      const isBar = (canvas.clientWidth - LEFT) / values.length > 12 && values.length === edges.at(-1) - edges[0];
      const width = isBar ? Math.max(0.7 * room, room - 40) : room;
      const left = x(edges[i]) + (room - width) / 2;
      const fill = (from, height) => pen.fillRect(Math.floor(left), from, Math.max(1, Math.floor(left + width) - Math.floor(left)), height);
      pen.fillStyle = colour(i < leftOut ? "c-gap" : "c-device");
      pen.globalAlpha = 0.2;
      fill(y(worst[i] ?? value), y(0) - y(worst[i] ?? value));
      pen.globalAlpha = 1;
      if ((worst[i] ?? value) > top) pen.fillStyle = colour("critical");
      fill(y(value) - 1, 2);
    });
    pen.textAlign = "center";
    pen.fillStyle = colour("critical");
    marks.forEach(([at]) => pen.fillText("▼", x(at - 0.5), TOP));
    drawCounts(pen, canvas, (at) => x(at - 0.5), edges[0], edges.at(-1), HEIGHT - 7);
  }

  onHover(canvas, (event) => {
    const i = edges.findIndex((edge) => x(edge) > event.offsetX) - 1;
    if (i < 0) return null;
    const [first, last] = [edges[i] + 1, edges[i + 1]].map((each) => each.toLocaleString("en"));
    return [
      first === last ? `${noun} ${first}` : `${noun}s ${first} to ${last}`,
      `${amount(values[i], unit)}${first === last ? "" : " on average"}; the median is ${amount(median, unit)}`,
      worst[i] > values[i] && `the longest took ${amount(worst[i], unit)}`,
      i < leftOut && "left out of the figures",
      ...marks.filter(([at]) => Math.abs(x(at - 0.5) - event.offsetX) < 6).slice(0, 3).map(([at, why]) => `${noun} ${at} took ${why}`),
    ];
  });
  painters.push(paint);
}
