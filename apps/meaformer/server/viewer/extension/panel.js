// The side panel. It shows what the server says, and decides nothing clinical.

import * as commands from './commands.js';
import { desk, TOOLS, update } from './desk.js';
import { button, h, list } from './react.js';
import { row, toolButton } from './row.js';

const SHORTCUTS = {
  'Shift+click, A': 'add a part',
  'Alt+click, X': 'remove a part',
  'B, D': 'draw a box, a long axis',
  Del: 'delete',
  'Ctrl+Z, Ctrl+Y': 'undo, redo',
  'N, P': 'next, previous lesion',
  T: 'target or non-target',
  'Enter, G': 'accept, gone',
  'M, F': 'move, add a fragment',
  O: 'hide or show outlines',
  'Ctrl+S': 'save',
};

const buttons = (...children) => h('div', { className: 'buttons' }, ...children);
const gap = () => h('span', { className: 'gap' });
const line = (className, words) => h('p', { className }, words);
const fold = (summary, ...content) => h('details', {}, h('summary', {}, summary), ...content);

function notices(reading) {
  const { error, conflict, importable, progress, view } = reading;
  const choices = Object.entries(reading.choices);
  return h(
    'div',
    { className: 'notices' },
    error && h('p', { className: 'error', role: 'alert' }, error),
    conflict &&
      buttons(
        button('Open their version', () => commands.startAgain('saved')),
        button('Save mine as the newest version', () => reading.save({ afterAny: true })),
      ),
    choices.map(([id, words]) => button(words, () => reading.open('saved', id), { key: id })),
    error &&
      !view &&
      !choices.length &&
      buttons(
        button('Try again', () => reading.open()),
        button('Read without proposals', () => reading.open('blank')),
      ),
    progress && h('label', {}, progress.words, h('progress', { value: progress.fraction })),
    list('warnings', reading.notices),
    importable.length > 0 &&
      !reading.lesions.length &&
      h(
        'div',
        {},
        line('more', `Another tool has marked this series: ${importable.join(', ')}.`),
        button('Start from those', () => commands.startAgain('imported')),
      ),
  );
}

function hint(selected) {
  if (!desk.outlinesShown) return line('hint armed', 'Outlines are hidden: press O.');
  if (desk.tool !== 'click') return line('hint armed', `${TOOLS[desk.tool].hint} Esc cancels.`);
  const mending = 'Click another. Shift+click adds, Alt+click removes.';
  return line('hint', selected?.outline ? mending : TOOLS.click.hint);
}

function header({ view, selected, done, undone, undo, redo }) {
  const link = ({ words, study, series }) =>
    h('a', { key: series, href: commands.studyAddress(study, series), target: '_blank' }, words);
  return h(
    'header',
    {},
    h('div', { className: 'heading' }, h('b', {}, view.heading), view.links.map(link)),
    buttons(
      toolButton('box'),
      toolButton('line'),
      button('Outlines', () => update({ outlinesShown: !desk.outlinesShown }), {
        title: 'Hide or show the outlines (O)',
        className: desk.outlinesShown ? '' : 'off',
      }),
      gap(),
      button('Undo', undo, { disabled: !done.length, title: 'Undo (Ctrl+Z)' }),
      button('Redo', redo, { disabled: !undone.length, title: 'Redo (Ctrl+Y)' }),
    ),
    hint(selected),
  );
}

function response({ response, sum_words }) {
  const { overall, provisional, reason, noise, assumptions, checks } = response;
  const standing = provisional ? 'provisional' : 'final';
  const why = [overall && reason, noise, ...assumptions].filter(Boolean);
  const summary = overall ? 'Why, and what was assumed' : 'What was assumed';
  return h(
    'section',
    { className: 'response' },
    h(
      'div',
      { className: 'head' },
      overall && h('b', { className: 'overall' }, overall),
      h('span', { className: 'sum' }, sum_words),
      overall && h('span', { className: `tag ${standing}` }, standing),
    ),
    list(
      'warnings checks',
      checks.map(check => check.words),
    ),
    why.length > 0 && fold(noise ? `Near a threshold. ${summary}` : summary, list('more', why)),
  );
}

/** The one thing to do next: accept, review, then sign a follow-up off. */
function nextStep(reading) {
  const { sheet, response } = reading.view;
  const clear = reading.lesions.filter(lesion => lesion.pending && !lesion.needs_review).length;
  const doubtful = reading.lesions.filter(lesion => lesion.needs_review).length;
  const wide = { className: sheet.prior ? 'primary wide' : 'wide' };
  if (clear) {
    const words = doubtful ? `Accept the ${clear} not marked for review` : 'Accept all';
    return button(words, commands.acceptClear, wide);
  }
  if (sheet.signed_off) return list('warnings', response.outstanding);
  if (doubtful) return button(`${doubtful} left to review`, () => commands.goToOpen(reading), wide);
  if (!sheet.prior) return null;
  return h(
    'div',
    { className: 'signing' },
    line('more', 'Sign off once you have done this:'),
    list('more', response.outstanding),
    // It appears where Accept all was, so the second half of a double click must not sign.
    button('Sign off and save', ({ detail }) => detail < 2 && commands.signOff(), wide),
  );
}

function more({ view, hasPrior, receipt }) {
  const { model } = desk;
  const newer = model && model.version !== view.model_version;
  const keys = Object.entries(SHORTCUTS).flatMap(([key, words]) => [
    h('dt', { key }, key),
    h('dd', { key: words }, words),
  ]);
  return h(
    'div',
    {},
    h(
      'p',
      { className: 'model' },
      `Model ${view.model_version}`,
      newer && `, kept for this patient (the newest is ${model.version})`,
      model && `. ${model.training}`,
    ),
    fold(
      'Keys, and starting again',
      h('dl', {}, keys),
      buttons(
        button('Back to the saved version', () => commands.startAgain('saved')),
        newer && (receipt || hasPrior) && button('Remeasure all visits', commands.remeasure),
        hasPrior && button('Track again', () => commands.startAgain('proposals')),
      ),
    ),
  );
}

function footer(reading) {
  const { view, receipt, saved, unsaved, waiting } = reading;
  const saving = waiting.some(action => action.type === 'save');
  const state = saving ? 'Saving…' : saved ? receipt.words : 'Not saved';
  const save = { className: view.sheet.prior || saved ? '' : 'primary', title: 'Save (Ctrl+S)' };
  return h(
    'footer',
    {},
    response(view),
    nextStep(reading),
    buttons(
      button('Save', () => reading.save(), save),
      button('Report', commands.openReport, { title: 'Save, and open the report' }),
      gap(),
      button('Next case', commands.nextCase, { title: 'The next unread study to learn from' }),
    ),
    h(
      'p',
      { className: unsaved || receipt?.delayed ? 'state unsaved' : 'state', role: 'status' },
      state,
    ),
    more(reading),
  );
}

export function panel() {
  const { reading } = desk;
  const className = 'meaformer';
  if (!reading) return h('div', { className }, line('hint', 'Open a CT series to read it.'));
  const { view, lesions, waiting } = reading;
  return h(
    'div',
    { className, 'aria-busy': waiting.length > 0 },
    view && header(reading),
    notices(reading),
    h(
      'ol',
      { className: 'lesions' },
      lesions.map(lesion => row(lesion, reading)),
    ),
    view && footer(reading),
  );
}
