const PAPER_WIDTH = 760;
const PANELS_A_PAGE = 6;

function withStop(spec, slider) {
  return slider ? { ...spec, params: [{ name: "stop", value: Number(slider.value) }] } : spec;
}

function save(name, url) {
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
}

// Exports are drawn afresh at the size for print, whatever the window's width.
async function exportFigure(format, name, chart, slider) {
  if (format === "csv") {
    const blob = new Blob([chart.csv ?? chart.spec.data.values], { type: "text/csv" });
    return save(`${name}.csv`, URL.createObjectURL(blob));
  }
  const spec = withStop(structuredClone(chart.spec), slider);
  const { view } = await vegaEmbed(document.createElement("div"), spec, { actions: false });
  const url = await view.toImageURL(format === "png" ? "png" : "svg", format === "png" ? 2 : 1);
  view.finalize();
  if (format !== "pdf") return save(`${name}.${format}`, url);

  // The browser's own "Save as PDF" keeps the figure as vectors.
  const picture = Object.assign(new Image(), { id: "printed", src: url });
  await picture.decode();
  document.body.append(picture);
  addEventListener("afterprint", () => picture.remove(), { once: true });
  print();
}

function mount(figure, chart) {
  const holder = figure.querySelector(".chart");
  const slider = figure.querySelector("input[type=range]");
  let view = null;
  let drawnWidth = 0;

  async function draw(width) {
    drawnWidth = width;
    // Thousands of heat-map cells follow the slider smoothly only on a canvas.
    const options = { actions: false, renderer: slider ? "canvas" : "svg" };
    view?.finalize();
    ({ view } = await vegaEmbed(holder, withStop(fitted(chart, width), slider), options));
    figure.dataset.drawn = width;
  }

  // A drawing cannot break across pages, so a tall figure is drawn in parts.
  function drawForPaper() {
    const panels = chart.spec.concat;
    if (slider || panels.length <= PANELS_A_PAGE) return drawnWidth >= PAPER_WIDTH || draw(PAPER_WIDTH);
    if (holder.querySelector(".part")) return;
    drawnWidth = 0;
    holder.replaceChildren();
    const parts = [];
    for (let first = 0; first < panels.length; first += PANELS_A_PAGE) {
      const part = { ...chart, spec: { ...chart.spec, concat: panels.slice(first, first + PANELS_A_PAGE) } };
      const place = holder.appendChild(Object.assign(document.createElement("div"), { className: "part" }));
      parts.push(vegaEmbed(place, fitted(part, PAPER_WIDTH), { actions: false, renderer: "svg" }));
    }
    return Promise.all(parts);
  }

  function follow() {
    figure.querySelector("output").textContent = chart.slider[slider.value];
    view?.signal("stop", Number(slider.value)).runAsync();
  }

  slider?.addEventListener("input", follow);
  if (slider) addEventListener("pageshow", () => setTimeout(follow)); // After Back, the browser may have moved it.
  for (const button of figure.querySelectorAll("button")) {
    button.addEventListener("click", () => exportFigure(button.value, figure.id, chart, slider));
  }
  return {
    draw,
    drawForPaper,
    holder,
    isStale: () => holder.clientWidth > 0 && Math.abs(holder.clientWidth - drawnWidth) >= 20,
  };
}

const charts = JSON.parse(document.getElementById("charts").textContent);
const figures = [...document.querySelectorAll("figure")].map((figure, index) => mount(figure, charts[index]));
let isDrawing = false;
let isPrinting = false;

// One at a time, the nearest to the window first, so that the page can be read while the rest are drawn.
async function drawAll() {
  if (isDrawing) return;
  isDrawing = true;
  const distance = ({ holder }) => Math.abs(holder.getBoundingClientRect().top - innerHeight / 3);
  for (;;) {
    await new Promise((resume) => setTimeout(resume));
    const stale = isPrinting ? [] : figures.filter((figure) => figure.isStale());
    if (!stale.length) break;
    const next = stale.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    await next.draw(next.holder.clientWidth).catch(reportError);
  }
  isDrawing = false;
}

function drawAllForPaper() {
  isPrinting = true;
  return Promise.allSettled(figures.map((figure) => figure.drawForPaper()));
}

// Chromium finishes the promises of a beforeprint listener. Firefox does not, so the button and the keys draw first.
const drawAndPrint = () => drawAllForPaper().then(() => print());
document.getElementById("print").addEventListener("click", drawAndPrint);
addEventListener("keydown", (event) => {
  if (event.key === "p" && (event.ctrlKey || event.metaKey)) event.preventDefault(), drawAndPrint();
});
addEventListener("beforeprint", () => {
  if (document.getElementById("printed")) return;
  drawAllForPaper();
  for (const folded of document.querySelectorAll("details:not([open])")) {
    folded.open = true;
    addEventListener("afterprint", () => (folded.open = false), { once: true });
  }
});
addEventListener("afterprint", () => ((isPrinting = false), drawAll()));
addEventListener("resize", drawAll);
drawAll();
