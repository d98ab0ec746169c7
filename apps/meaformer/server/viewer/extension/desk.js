// What the reader has in hand: the open readings, and what the next click will do.

import { Reading } from './reading.js';

const listeners = new Set();

export const desk = {
  /** By series. Unsaved ones outlive a visit to the study list. */
  readings: new Map(),
  /** The reading of the active viewport. */
  reading: null,
  /** A key of TOOLS. */
  tool: 'click',
  /** The box or line being dragged, in canvas pixels. */
  sketch: null,
  outlinesShown: true,
  /** The site's current model, and how its training stands. */
  model: null,
};

export const TOOLS = {
  click: { hint: 'Click a lesion to measure it.' },
  include: { label: 'Add', key: 'a', hint: 'Click a part that the outline missed.' },
  exclude: { label: 'Remove', key: 'x', hint: 'Click a part that is not lesion.' },
  box: { label: 'Box', key: 'b', hint: 'Drag a box around the lesion.', dragged: true },
  line: { label: 'Line', key: 'd', hint: 'Drag along the long axis.', dragged: true },
  move: { label: 'Move', key: 'm', hint: 'Click where this lesion is.' },
  split: { label: 'Split', key: 'f', hint: 'Click another fragment of this lesion.' },
};

export function subscribe(listener) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export function update(changes) {
  Object.assign(desk, changes);
  listeners.forEach(listener => listener());
}

export function turnTo(image) {
  if (image === desk.reading?.image) return;
  const known = desk.readings.get(image);
  const reading = known ?? (image ? new Reading(image, update) : null);
  update({ reading, tool: 'click' });
  if (reading && !known) {
    desk.readings.set(image, reading);
    reading.open();
  }
}

export const unsavedReadings = () => [...desk.readings.values()].filter(each => each.unsaved);

/** Forget what can be fetched again, since someone may save a newer version meanwhile. */
export function putAway() {
  const readings = new Map(unsavedReadings().map(reading => [reading.image, reading]));
  readings.forEach(reading => (reading.introduced = false));
  update({ readings, reading: null });
}
