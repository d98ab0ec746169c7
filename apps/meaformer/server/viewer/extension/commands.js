// What the panel's buttons and the keyboard do.

import * as api from './api.js';
import { desk, TOOLS, unsavedReadings, update } from './desk.js';
import { jumpTo } from './viewports.js';

export function select(lesion) {
  desk.reading.selectedId = lesion.id;
  jumpTo(desk.reading.image, lesion.focus_mm, lesion.window_hu);
  // A click would otherwise record the missing lesion as a new one, which means progression.
  update({ tool: lesion.pending && !lesion.outline ? 'move' : 'click' });
}

export function pick(tool) {
  update({ tool: desk.tool === tool ? 'click' : tool });
}

/** Act on the selected lesion. */
export function change(type, fields) {
  const { reading } = desk;
  update({ tool: 'click' });
  return reading.selected && reading.edit({ type, id: reading.selectedId, ...fields });
}

function step(by) {
  const { lesions, selected } = desk.reading;
  const from = selected ? lesions.indexOf(selected) : Math.min(-by, 0);
  if (lesions.length) select(lesions.at((from + by) % lesions.length));
}

/** Do something that settles the selected lesion, then go to the next that is still open. */
export async function settle(type, fields) {
  const { reading } = desk;
  if (await change(type, fields)) goToOpen(reading);
}

export async function acceptClear() {
  const { reading } = desk;
  if (await reading.edit({ type: 'accept_clear' })) goToOpen(reading);
}

export function goToOpen(reading) {
  const next = reading.lesions.find(lesion => lesion.pending || lesion.needs_review);
  if (next && reading === desk.reading) select(next);
}

function toggleTarget() {
  const wasTarget = desk.reading.selected?.counts_as === 'target';
  change('describe', { kind: wasTarget ? 'non-target' : 'target' });
}

export async function signOff() {
  const { reading } = desk;
  if (await reading.edit({ type: 'sign_off' })) await reading.save();
}

export async function openReport() {
  const { reading } = desk;
  // Browsers open a tab only during the click, so it opens first and waits for the save.
  const tab = window.open();
  if (await reading.save()) tab.location = api.address('reading/report', { image: reading.id });
  else tab.close();
}

export function startAgain(start) {
  const sure = !desk.reading.unsaved || confirm('Discard the changes since the last save?');
  if (sure) desk.reading.open(start);
}

export function studyAddress(study, series) {
  const query = new URLSearchParams({ StudyInstanceUIDs: study, initialSeriesInstanceUID: series });
  return `${location.pathname}?${query}`;
}

export async function nextCase() {
  const { reading } = desk;
  await reading.run({ type: 'next', words: 'Choosing the next case' }, async () => {
    const { study, image } = await api.json('reading/next', { body: { after: reading.image } });
    location.href = studyAddress(study, image);
  });
}

export async function remeasure() {
  const { reading } = desk;
  const lost = reading.unsaved ? ' Your changes since the last save are discarded.' : '';
  if (!confirm(`Measure all this patient's saved visits again with the newest model?${lost}`))
    return;
  const request = () => api.json('models/remeasure', { query: { image: reading.id }, body: {} });
  if (await reading.run({ type: 'remeasure', words: 'Measuring again' }, request)) reading.open();
}

const KEYS = {
  ...Object.fromEntries(Object.entries(TOOLS).map(([tool, { key }]) => [key, () => pick(tool)])),
  'ctrl+z': () => desk.reading.undo(),
  'ctrl+shift+z': () => desk.reading.redo(),
  'ctrl+y': () => desk.reading.redo(),
  'ctrl+s': () => desk.reading.save(),
  delete: () => change('delete'),
  backspace: () => change('delete'),
  enter: () => settle('accept'),
  g: () => settle('mark', { verdict: 'gone' }),
  t: toggleTarget,
  n: () => step(1),
  p: () => step(-1),
  o: () => update({ outlinesShown: !desk.outlinesShown }),
};

function onKey(event) {
  const control = event.ctrlKey || event.metaKey;
  const chord = [control && 'ctrl', event.shiftKey && 'shift', event.altKey && 'alt', event.key]
    .filter(Boolean)
    .join('+')
    .toLowerCase();
  if (chord === 'escape') update({ tool: 'click' });
  const typing = event.target.closest(
    'input:not([type=checkbox]), select, textarea, [role=dialog]',
  );
  const pressing = chord === 'enter' && event.target.matches('button:focus-visible, a, summary');
  if (!desk.reading || !KEYS[chord] || pressing || (typing && chord !== 'ctrl+s')) return;
  event.preventDefault();
  event.stopPropagation();
  if (typing) event.target.blur();
  if (!event.repeat) KEYS[chord]();
}

export function listenToKeys(signal) {
  window.addEventListener('keydown', onKey, { capture: true, signal });
}

export function guardUnsavedWork() {
  window.addEventListener('beforeunload', event => {
    // This takes in a name that is still being typed.
    document.activeElement.blur();
    if (unsavedReadings().length) event.preventDefault();
  });
}
