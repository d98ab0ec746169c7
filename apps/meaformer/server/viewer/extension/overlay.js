// Draws masks, correction clicks and expected positions as SVG over the image. Unlike a labelmap
// this costs nothing for the size of the scan, and lets two lesions overlap.

import { desk } from './desk.js';
import { section } from './mask.js';
import { planeOf, seriesIn, showsRead } from './viewports.js';

const MARK_REACH_MM = 0.3;
const EXPECTED_REACH_MM = 10;

const plus = ([x, y]) => [
  [
    [x - 5, y],
    [x + 5, y],
  ],
  [
    [x, y - 5],
    [x, y + 5],
  ],
];
const dash = point => plus(point).slice(0, 1);
const boxOf = ([x0, y0], [x1, y1]) => [
  [x0, y0],
  [x1, y0],
  [x1, y1],
  [x0, y1],
  [x0, y0],
];

function drawReading(reading, viewport, svg) {
  const { drawPath, drawCircle } = window.cornerstoneTools.drawing;
  const plane = planeOf(viewport);
  const toCanvas = point => viewport.worldToCanvas(point);
  const near = (points, reach) => points.filter(point => Math.abs(plane.height(point)) < reach);

  for (const lesion of desk.outlinesShown ? reading.lesions : []) {
    const { id, color, outline, prompt } = lesion;
    const selected = id === reading.selectedId;
    const draw = (part, paths, style) => {
      drawPath(svg, `meaformer-${id}`, part, paths, { color, lineWidth: 2, ...style });
      svg.getSvgNode(`meaformer-${id}::path::${part}`)?.setAttribute('data-id', `${id}-${part}`);
    };
    const cut = outline && section(lesion, plane, toCanvas);
    if (cut) {
      draw('mask', cut.areas, { color: 'none', fillColor: color, fillOpacity: 0.12 });
      // The dark rim keeps a pale colour visible on white tissue.
      draw('rim', cut.edges, { color: 'rgba(0, 0, 0, 0.45)', lineWidth: 3 });
      draw('edge', cut.edges, { lineWidth: selected ? 1.75 : 1.25 });
    }
    if (outline && selected) {
      const reach = lesion.grid.reach_mm;
      draw('include', near(prompt.include, reach).map(toCanvas).flatMap(plus), { color: '#7f7' });
      draw('exclude', near(prompt.exclude, reach).map(toCanvas).flatMap(dash), { color: '#f66' });
    }
    for (const point of outline ? [] : near([lesion.center_mm], EXPECTED_REACH_MM)) {
      drawCircle(svg, `meaformer-${id}`, 'expected', toCanvas(point), 28, { color, lineDash: '4' });
    }
  }
  const asked = reading.waiting.flatMap(action => action.points_mm ?? []);
  near(asked, MARK_REACH_MM).forEach((point, index) => {
    drawCircle(svg, 'meaformer', `asked-${index}`, toCanvas(point), 4, { color: 'white' });
  });
  if (desk.sketch?.viewport === viewport) {
    const { from, to } = desk.sketch;
    const path = desk.tool === 'box' ? boxOf(from, to) : [from, to];
    drawPath(svg, 'meaformer', 'sketch', path, { color: 'white', lineWidth: 1.5, lineDash: '4' });
  }
}

export function overlayTool() {
  return class extends window.cornerstoneTools.BaseTool {
    static toolName = 'MeaFormerOverlay';

    constructor(properties = {}) {
      super(properties, {});
    }

    renderAnnotation({ viewport }, svg) {
      const reading = desk.readings.get(seriesIn(viewport.id));
      if (reading && showsRead(viewport)) drawReading(reading, viewport, svg);
      return Boolean(reading);
    }
  };
}
