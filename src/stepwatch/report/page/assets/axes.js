function drawGrid(pen, canvas, left, y, top, unit) {
  const step = Math.max(1, roundStep(top / 5.5));
  pen.textAlign = "right";
  for (let value = 0; value <= top; value += step) {
    pen.fillStyle = colour("line");
    pen.fillRect(left, Math.round(y(value)), canvas.clientWidth, 1);
    pen.fillStyle = colour("soft");
    pen.fillText(value ? amount(value, unit, step, top) : "0", left - 8, y(value));
  }
}

function drawCounts(pen, canvas, x, first, last, baseline) {
  const along = Math.max(1, roundStep(((last - first) * 70) / canvas.clientWidth));
  pen.textAlign = "center";
  pen.fillStyle = colour("soft");
  for (let at = Math.ceil((first + 1) / along) * along; at <= last; at += along) {
    pen.fillText(at.toLocaleString("en"), Math.min(x(at), canvas.clientWidth - 24), baseline);
  }
}
