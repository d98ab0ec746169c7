// The side panel. It shows what the server says, and decides nothing clinical.

import {
  acceptClear,
  goToPending,
  nextCase,
  openReport,
  signOff,
  startAgain,
  studyAddress,
} from './commands.js';
import { desk, TOOLS, update } from './desk.js';
import { button, h, list } from './react.js';
import { row, toolButton } from './row.js';

const SHORTCUTS = [
  ['Shift+click, A', 'add a part'],
  ['Alt+click, X', 'remove a part'],
  ['B, D', 'draw a box, a long axis'],
  ['Del', 'delete'],
  ['Ctrl+Z, Ctrl+Y', 'undo, redo'],
  ['N, P', 'next, previous lesion'],
  ['T', 'target or non-target'],
  ['Enter, G', 'accept, gone'],
  ['M, F', 'move, add a fragment'],
  ['O', 'hide or show outlines'],
  ['Ctrl+S', 'save'],
];

function notices(reading) {
  const { error, conflict, progress, view } = reading;
  const retry = !view && error;
  return h(
    'div',
    { className: 'notices' },
    error && h('p', { className: 'error', role: 'alert' }, error),
    conflict && button('Save mine as the newest version', () => reading.save({ afterAny: true })),
    list('warnings', reading.notices),
    retry &&
      h(
        'div',
        { className: 'buttons' },
        button('Try again', () => reading.open()),
        button('Read without proposals', () => reading.open('blank')),
      ),
    progress && h('label', {}, progress.words, h('progress', { value: progress.fraction })),
  );
}

function header(reading) {
  const { view, done, undone } = reading;
  const { heading, links } = view;
  const link = ({ words, study, image }) =>
    h('a', { key: image, href: studyAddress(study, image), target: '_blank' }, words);
  const hint = desk.outlinesShown ? TOOLS[desk.tool].hint : 'Outlines are hidden: press O.';
  return h(
    'header',
    {},
    h('div', { className: 'heading' }, h('b', {}, heading), links.map(link)),
    h(
      'div',
      { className: 'buttons' },
      toolButton('box'),
      toolButton('line'),
      button('Outlines', () => update({ outlinesShown: !desk.outlinesShown }), {
        title: 'Hide or show the outlines (O)',
        className: desk.outlinesShown ? '' : 'off',
      }),
      h('span', { className: 'gap' }),
      button('Undo', reading.undo, { disabled: !done.length, title: 'Undo (Ctrl+Z)' }),
      button('Redo', reading.redo, { disabled: !undone.length, title: 'Redo (Ctrl+Y)' }),
    ),
    h('p', { className: desk.tool === 'click' ? 'hint' : 'hint armed' }, hint),
  );
}

function response({ response: r, sum_words }) {
  const more = r.assumptions;
  return h(
    'section',
    { className: 'response' },
    h(
      'div',
      { className: 'head' },
      r.overall && h('b', { className: 'overall' }, r.overall),
      h('span', { className: 'sum' }, sum_words),
      r.overall &&
        h('span', { className: `tag ${r.provisional ? 'pending' : 'final'}` }, r.provisional ? 'provisional' : 'final'),
    ),
    list('warnings checks', r.checks.map(check => check.words)),
    r.overall && h('p', { className: 'reason' }, r.reason),
    list('more', [r.noise, ...r.outstanding].filter(Boolean)),
    more.length > 0 && h('details', {}, h('summary', {}, `Assumed (${more.length})`), list('more', more)),
  );
}

/** The one thing to do next on a follow-up: accept, then sign off. */
function nextStep({ view, lesions }) {
  const { sheet, response } = view;
  if (!sheet.prior || (sheet.signed_off && !response.provisional)) return null;
  const clear = lesions.filter(lesion => lesion.pending && !lesion.needs_review).length;
  const doubtful = lesions.filter(lesion => lesion.pending).length - clear;
  const wide = { className: 'primary wide' };
  if (clear) {
    const words = doubtful ? `Accept the ${clear} not marked for review` : 'Accept all';
    return button(words, acceptClear, wide);
  }
  if (doubtful) return button(`${doubtful} left to review`, () => goToPending(desk.reading), { className: 'wide' });
  return h(
    'div',
    {},
    h('p', { className: 'hint' }, 'I looked for new lesions, and assessed the non-targets.'),
    button('Sign off and save', signOff, wide),
  );
}

function footer(reading) {
  const { view, receipt, unsaved, waiting } = reading;
  const saving = waiting.some(action => action.type === 'save');
  const state = saving ? 'Saving…' : reading.saved ? receipt.words : 'Not saved';
  const save = { className: view.sheet.prior ? '' : 'primary', title: 'Save (Ctrl+S)' };
  const newer = desk.model && desk.model.version !== view.model_version;
  return h(
    'footer',
    {},
    response(view),
    nextStep(reading),
    h(
      'div',
      { className: 'buttons' },
      button('Save', () => reading.save(), { ...save, disabled: reading.saved }),
      button('Report', openReport, { title: 'Save, and open the report' }),
      button('Revert', () => startAgain('saved'), { title: 'Go back to the last saved version' }),
      reading.hasPrior && button('Track again', () => startAgain('proposals'), { title: 'Start again from new proposals' }),
      h('span', { className: 'gap' }),
      button('Next case', nextCase, { title: 'The unread study that the model can learn most from' }),
    ),
    h('p', { className: `state ${unsaved || receipt?.delayed ? 'unsaved' : ''}`, role: 'status' }, state),
    h(
      'p',
      { className: 'model' },
      `Model ${view.model_version}`,
      newer && ` (this patient's; the newest is ${desk.model.version})`,
      desk.model && ` · ${desk.model.training}`,
    ),
    h(
      'details',
      {},
      h('summary', {}, 'Keys'),
      h('dl', {}, SHORTCUTS.flatMap(([keys, words]) => [h('dt', { key: keys }, keys), h('dd', { key: words }, words)])),
    ),
  );
}

export function panel() {
  const { reading } = desk;
  if (!reading) {
    return h('div', { className: 'meaformer' }, h('p', { className: 'hint' }, 'Open a CT series to read it.'));
  }
  const { view, lesions, waiting } = reading;
  return h(
    'div',
    { className: 'meaformer', 'aria-busy': waiting.length > 0 },
    view && header(reading),
    notices(reading),
    h('ol', { className: 'lesions' }, lesions.map(lesion => row(lesion, reading))),
    view && footer(reading),
  );
}
