const AXIS_ROOM = 58;
const SPACING = 18;

// Wrap and resize a figure's panels to fill the width that it has.
function fitted(chart, available) {
  const spec = { ...structuredClone(chart.spec), title: undefined, background: "transparent" }; // The page has its own.
  const [oldWidth, oldColumns] = [spec.concat[0].width, spec.columns];
  const margin = (chart.aspect === 1 ? 4 : AXIS_ROOM) + SPACING;
  spec.columns = Math.max(1, Math.min(spec.columns, Math.floor(available / (chart.narrowest + margin))));
  const widest = chart.aspect === 1 ? 340 : 620;
  const width = Math.min(widest, Math.floor((available + SPACING - 10) / spec.columns) - margin);
  const room = (width / oldWidth) * (spec.resolve ? 1 : spec.columns / oldColumns);
  for (const panel of spec.concat) {
    Object.assign(panel, { width, height: Math.round(width * chart.aspect) });
    for (const { legend } of (panel.layer ?? [panel]).flatMap((layer) => Object.values(layer.encoding ?? {}))) {
      if (legend?.columns) legend.columns = Math.max(1, Math.floor(legend.columns * room));
    }
  }
  if (available < 600) spec.config.legend.layout = { bottom: { direction: "vertical" } };
  return spec;
}
