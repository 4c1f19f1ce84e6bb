// The tooltip of `ui.chart`, for the point under the pointer or selected with the arrow keys.
// Uses `on` from app.js.
"use strict";

const TOOLTIP_GAP_PX = 12;

const createElement = (tag, textContent, className = "") =>
  Object.assign(document.createElement(tag), { textContent, className });

function selectChartPoint(chart, getIndex) {
  const points = JSON.parse(chart.dataset.chart);
  const cursor = chart.querySelector(".cursor");
  const previousIndex = Number(cursor.getAttribute("x") ?? points.length);
  const index = Math.max(0, Math.min(getIndex(previousIndex, points.length), points.length - 1));
  if (index === previousIndex) return;
  cursor.setAttribute("x", index);
  const [title, rows] = points[index];
  const tooltip = chart.nextElementSibling;
  tooltip.replaceChildren(createElement("strong", `${title} `));
  for (const [className, label, text] of rows) {
    const row = createElement("span", label && `${label} `, `legend-key ${className}`);
    row.append(createElement("b", `${text} `));
    tooltip.append(row);
  }
  // Beside the point, on the side with more space, and inside the figure.
  const { left, width } = chart.getBoundingClientRect();
  const x = ((index + 0.5) / points.length) * width;
  const offset = x > width / 2 ? x - TOOLTIP_GAP_PX - tooltip.offsetWidth : x + TOOLTIP_GAP_PX;
  const minOffset = chart.closest("figure").getBoundingClientRect().left - left;
  tooltip.style.left = `${Math.max(minOffset, Math.min(offset, width - tooltip.offsetWidth))}px`;
  // On a phone it is above the chart, which can be outside the viewport.
  tooltip.classList.remove("below");
  tooltip.classList.toggle("below", tooltip.getBoundingClientRect().top < 0);
}

function clearChartPoint(chart) {
  chart.querySelector(".cursor").removeAttribute("x");
  chart.nextElementSibling.replaceChildren();
  chart.nextElementSibling.style.left = "";
}

addEventListener("resize", () => document.querySelectorAll("[data-chart]").forEach(clearChartPoint));

for (const name of ["pointerdown", "pointermove"]) {
  on(name, ({ target, clientX }) => {
    const chart = target.closest?.("[data-chart]");
    if (!chart) return;
    const { left, width } = chart.getBoundingClientRect();
    selectChartPoint(chart, (_, count) => Math.floor(((clientX - left) / width) * count));
  });
}

on("keydown", (event) => {
  if (!event.target.matches("[data-chart]")) return;
  if (event.key === "Escape") return clearChartPoint(event.target);
  const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
  if (!step) return;
  event.preventDefault();
  selectChartPoint(event.target, (index) => index + step);
});

// After a tap, the tooltip stays until the chart loses the focus.
for (const name of ["pointerleave", "pointercancel", "blur"]) {
  on(name, ({ target, pointerType }) => {
    const isTapEnd = name === "pointerleave" && pointerType === "touch";
    const chart = name === "pointercancel" ? target.closest?.("[data-chart]") : target;
    if (chart?.matches?.("[data-chart]") && !isTapEnd) clearChartPoint(chart);
  }, { capture: true });
}
