// The run's charts. New rows go into the view that is there; it is drawn afresh only when its panels change.
class LiveChart {
  #view = null;
  #drawn = {};
  #isDragging = false;

  constructor(onZoom) {
    addEventListener("pointerdown", (event) => (this.#isDragging = Boolean(event.target.closest?.(".chart"))), true);
    addEventListener("pointerup", () => {
      const range = this.#isDragging && this.#brushed();
      this.#isDragging = false;
      if (range) onZoom(Math.max(0, Math.floor(range[0])), Math.ceil(range[1]));
    });
  }

  async show(figure, chart, zoom) {
    if (this.#isDragging) return;
    const holder = figure.querySelector(".chart");
    figure.querySelector("figcaption").textContent = chart ? `${chart.caption} Drag across a chart to zoom.` : "Nothing is logged here yet.";
    if (!chart) return this.#replace(holder, document.createElement("div"), null, {});

    const [spec, rows, content] = [fitted(chart, holder.clientWidth), chart.rows, JSON.stringify(chart.rows)];
    const layout = JSON.stringify([spec, zoom]);
    const isSame = holder === this.#drawn.holder && layout === this.#drawn.layout;
    if (isSame && content === this.#drawn.content) return;
    if (isSame) {
      this.#drawn.content = content;
      await this.#view.data("table", rows).resize().runAsync();
    } else {
      spec.concat.forEach((panel, index) => {
        panel.layer[0].params = [{ name: `brush${index}`, select: { type: "interval", encodings: ["x"] } }];
      });
      const fresh = document.createElement("div");
      const datasets = { ...spec.datasets, table: rows };
      const { view } = await vegaEmbed(fresh, { ...spec, datasets }, { actions: false, renderer: "svg" });
      if (this.#isDragging) return view.finalize(); // A drag began while it was drawn, and would be lost.
      this.#replace(holder, fresh, view, { holder, layout, content, panels: spec.concat.length });
    }
    const steps = rows.map((row) => row.step);
    holder.ariaLabel = `Charts of steps ${Math.min(...steps)} to ${Math.max(...steps)}`;
  }

  #replace(holder, content, view, drawn) {
    this.#view?.finalize();
    holder.replaceChildren(content);
    [this.#view, this.#drawn] = [view, drawn];
  }

  #brushed() {
    const ranges = Array.from({ length: this.#drawn.panels ?? 0 }, (_, index) => this.#view.signal(`brush${index}`).step);
    return ranges.find((range) => range && Math.abs(range[1] - range[0]) >= 1)?.toSorted((a, b) => a - b);
  }
}
