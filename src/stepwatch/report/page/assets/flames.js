for (const graph of document.querySelectorAll(".flames")) {
  graph.addEventListener("click", ({ target }) => {
    if (target.tagName !== "BUTTON") return;
    for (const box of graph.querySelectorAll(".zoomed")) box.classList.remove("zoomed");
    for (let box = target.parentElement; box; box = box.parentElement.closest(".flame")) box.classList.add("zoomed");
  });
}
