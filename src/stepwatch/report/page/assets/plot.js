function showPlot(canvas, { lines, unit, noun }) {
  const [HEIGHT, TOP, BOTTOM] = [130, 8, 20];
  const axis = linearAxis(Math.max(...lines.flatMap((line) => line.values)), unit);
  const margin = axisWidth(penFor(canvas, HEIGHT), axis);
  const last = Math.max(...lines.map((line) => line.steps.at(-1))) || 1;
  const x = (at) => margin + (at / last) * (canvas.clientWidth - margin - 2);
  const y = (value) => TOP + (1 - axis.share(value)) * (HEIGHT - TOP - BOTTOM);

  function paint() {
    const pen = penFor(canvas, HEIGHT);
    drawGrid(pen, canvas, margin, y, axis);
    lines.forEach(({ steps, values }, n) => {
      pen.beginPath();
      steps.forEach((at, i) => pen.lineTo(x(at), y(values[i])));
      Object.assign(pen, { strokeStyle: colour(`c-${n}`), lineWidth: 1.5 }).stroke();
    });
    drawCounts(pen, canvas, x, 0, last, HEIGHT - 7);
  }

  onHover(canvas, (event) => {
    const at = clamp(((event.offsetX - margin) / (canvas.clientWidth - margin)) * last, 0, last);
    const near = ({ steps, values }) => values.at(steps.findIndex((each) => each >= at));
    return [`${noun} ${Math.round(at).toLocaleString("en")}`, ...lines.map((line) => `${line.label}: ${amount(near(line), unit)}`)];
  });
  painters.push(paint);
}
