// Turns clicks and drags on the image into prompts. It listens to the browser's own events,
// since Cornerstone holds each click back for 400 ms in case a second one follows.

import { overCaliperEnd, sendDraggedCalipers } from './calipers.js';
import { desk, TOOLS, turnTo, update } from './desk.js';
import { distance, jumpTo, planeOf, seriesIn, showsRead, viewportsOf } from './viewports.js';

const CLICK_SLACK_PX = 4;
/** OHIF's tools that act on a drag alone, and so leave a click to us. */
const DRAG_TOOLS = ['WindowLevel', 'Pan', 'Zoom', 'StackScroll'];

let press = null;

function canvasPoint(event, viewport) {
  const { left, top } = viewport.element.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

function onDown(event) {
  const element = event.button === 0 && event.target.closest?.('[data-viewport-uid]');
  const viewport = element && window.cornerstone.getEnabledElement(element)?.viewport;
  const image = viewport && viewport.type !== 'volume3d' && seriesIn(viewport.id);
  press = null;
  if (!image) return;
  if (document.activeElement.closest('.meaformer')) document.activeElement.blur();
  turnTo(image);
  const theirs = window.services.toolGroupService
    .getToolGroupForViewport(viewport.id)
    ?.getActivePrimaryMouseButtonTool();
  const tool = event.shiftKey ? 'include' : event.altKey ? 'exclude' : desk.tool;
  const ours = tool !== 'click' || DRAG_TOOLS.includes(theirs);
  if (ours) press = { viewport, tool, from: canvasPoint(event, viewport) };
  if (TOOLS[tool].dragged) event.stopPropagation();
}

function onMove(event) {
  if (!press) return;
  const to = canvasPoint(event, press.viewport);
  press.dragged ||= distance(press.from, to) > CLICK_SLACK_PX;
  if (TOOLS[press.tool].dragged) update({ sketch: { ...press, to } });
}

function onUp(event) {
  sendDraggedCalipers();
  if (!press) return;
  const { viewport, tool, from, dragged } = press;
  press = null;
  if (desk.sketch) update({ sketch: null });
  if (Boolean(dragged) !== Boolean(TOOLS[tool].dragged) || event.detail > 1) return;
  if (tool === 'click' && overCaliperEnd(viewport, from)) return;
  const points = dragged ? [from, canvasPoint(event, viewport)] : [from];
  const points_mm = points.map(point => [...viewport.canvasToWorld(point)]);
  prompt(desk.reading, viewport, tool, points_mm);
  update({ tool: 'click', outlinesShown: true });
}

/** Then turn to the slice that was measured, unless the reader is mending this one or has left. */
async function prompt(reading, viewport, tool, points_mm) {
  if (!showsRead(viewport)) {
    return reading.refuse('This image is of another scan in the series than the one being read.');
  }
  const worked = await reading.edit({ type: 'prompt', tool, points_mm, id: reading.selectedId });
  const mending = tool === 'include' || tool === 'exclude';
  if (!worked || mending || reading.waiting.length || !reading.selected?.outline) return;
  const stayed = () => Math.abs(planeOf(viewport).height(points_mm[0])) < 0.1;
  if (viewportsOf(reading.image).includes(viewport) && stayed()) {
    jumpTo(reading.image, reading.selected.focus_mm);
  }
}

export function listenToPointer(signal) {
  const options = { capture: true, signal };
  window.addEventListener('mousedown', onDown, options);
  window.addEventListener('mousemove', onMove, options);
  window.addEventListener('mouseup', onUp, options);
}
