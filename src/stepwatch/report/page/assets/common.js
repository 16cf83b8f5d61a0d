"use strict";

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const FONT = "11px Inter, system-ui, sans-serif";
const SCALES = {
  ns: [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]],
  bytes: [[1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]],
};

async function pageData() {
  const bytes = Uint8Array.from(atob(byId("data").textContent), (c) => c.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

// `step` is the smallest difference that must show.
function amount(value, unit, step = Math.abs(value) / 200, size = Math.abs(value)) {
  const units = SCALES[unit] ?? [[1, unit]];
  const [scale, name] = units.find(([least]) => size >= least) ?? units.at(-1);
  const digits = scale === 1 ? 0 : clamp(Math.ceil(-Math.log10((step || scale) / scale)), 0, 9);
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return `${(value / scale).toLocaleString("en", options)} ${name}`;
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((each) => each * power >= least);
}

// A canvas cannot read light-dark(), so an element resolves it.
const colours = new Map();
function colour(name) {
  if (!colours.has(name)) {
    const probe = document.body.appendChild(document.createElement("i"));
    probe.style.color = `var(--${name})`;
    colours.set(name, getComputedStyle(probe).color);
    probe.remove();
  }
  return colours.get(name);
}

function penFor(canvas, height) {
  const ratio = devicePixelRatio || 1;
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * ratio;
  canvas.height = height * ratio;
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  pen.font = FONT;
  pen.textBaseline = "middle";
  return pen;
}

const painters = [];
function repaint() {
  colours.clear();
  painters.forEach((paint) => paint());
}
addEventListener("resize", repaint);
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", repaint);
byId("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : prefersDark.matches;
  style.colorScheme = isDark ? "light" : "dark";
  repaint();
});

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function hideTip() {
  byId("tip").hidden = true;
}

function showTip(event, lines) {
  const tip = byId("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", {}, line)));
  const place = (at, size, room) => (at + size + 24 > room ? Math.max(0, at - size - 10) : at + 14);
  tip.style.left = "0";
  tip.style.left = `${place(event.clientX, tip.offsetWidth, innerWidth)}px`;
  tip.style.top = `${place(event.clientY, tip.offsetHeight, innerHeight)}px`;
}

// A finger cannot hover, so its tip stays until the next touch or scroll.
function onHover(target, linesAt) {
  for (const type of ["pointermove", "pointerdown"]) target.addEventListener(type, (event) => showTip(event, linesAt(event)));
  target.addEventListener("pointerleave", (event) => event.pointerType === "touch" || hideTip());
}
for (const type of ["scroll", "pointerdown"]) addEventListener(type, hideTip, { capture: true });
