for (const plot of document.querySelectorAll(".plot svg")) {
  onHover(plot, (event) => {
    const distance = (dot) => Math.abs(dot.getBoundingClientRect().x + 2 - event.clientX);
    const nearest = [...plot.querySelectorAll("circle")].reduce((a, b) => (distance(b) < distance(a) ? b : a));
    return [nearest.getAttribute("aria-label")];
  });
}
document.body.dataset.ready = "true";
