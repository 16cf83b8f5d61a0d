// A vertical axis: its ticks, and `share`, how far up it a value lies.
function linearAxis(most, unit) {
  const step = Math.max(1, roundStep((most || 1) / 4));
  const count = Math.floor(most / step) + 1;
  const tick = (_, n) => ({ value: n * step, text: n ? amount(n * step, unit, step, count * step) : "0" });
  return { share: (value) => value / (count * step), ticks: Array.from({ length: count + 1 }, tick) };
}

function logAxis(least, most, unit) {
  const [low, high] = [Math.ceil(Math.log10(Math.max(least, 2))) - 1, Math.ceil(Math.log10(most))];
  const tick = (_, n) => ({ value: 10 ** (low + n), text: amount(10 ** (low + n), unit, 10 ** (low + n)) });
  const share = (value) => Math.max(0, Math.log10(value) - low) / (high - low);
  return { share, ticks: Array.from({ length: high - low + 1 }, tick), isLogarithmic: true };
}

function axisWidth(pen, { ticks }) {
  return 10 + Math.max(...ticks.map(({ text }) => pen.measureText(text).width));
}

function drawGrid(pen, canvas, left, y, { ticks }) {
  pen.textAlign = "right";
  for (const { value, text } of ticks) {
    pen.fillStyle = colour("line");
    pen.fillRect(left, Math.round(y(value)), canvas.clientWidth, 1);
    pen.fillStyle = colour("soft");
    pen.fillText(text, left - 8, y(value));
  }
}

function drawCounts(pen, canvas, x, first, last, baseline) {
  const room = pen.measureText(last.toLocaleString("en")).width;
  const along = Math.max(1, roundStep(((last - first) * (room + 30)) / (x(last) - x(first))));
  pen.textAlign = "center";
  pen.fillStyle = colour("soft");
  for (let at = Math.ceil((first + 1) / along) * along || 0; at <= last; at += along) {
    pen.fillText(at.toLocaleString("en"), Math.min(x(at), canvas.clientWidth - room / 2), baseline);
  }
}
