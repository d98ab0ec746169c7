// One series being read. The server turns a sheet and an action into the next view, and keeps
// nothing until Save, so undo is a list of earlier views and a server restart loses no work.

import * as api from './api.js';
import { keepTo } from './viewports.js';

const UNDO_STEPS = 200;
const CONFLICT = 409;
const HARMLESS = ['open', 'refresh', 'next'];

export class Reading {
  view = null;
  /** Each entry of the sheet together with what the server says of it. */
  lesions = [];
  selectedId = null;
  progress = null;
  error = null;
  /** Someone else has saved this series since it was opened. */
  conflict = false;
  notices = [];
  hasPrior = false;
  /** Words for each acquisition, by id, while the reader has not chosen one. */
  choices = {};
  /** The names of what other tools have marked on this series. */
  importable = [];
  /** Whether the viewport has been turned to the first lesion. */
  introduced = false;
  /** Actions that the server has not answered yet. */
  waiting = [];
  /** The newest saved version that this reader has seen, and words about it. */
  receipt = null;
  done = [];
  undone = [];
  /** Sheets as text: the one on show, the last opened or saved, and the last saved. */
  #sheet = null;
  #untouched = null;
  #stored;
  #queue = Promise.resolve();
  #whyClosed;

  constructor(image, changed) {
    this.image = image;
    /** What the server calls it: the series, or one of its acquisitions. */
    this.id = image;
    this.changed = changed;
  }

  get selected() {
    return this.lesions.find(lesion => lesion.id === this.selectedId);
  }

  get saved() {
    return this.#sheet === this.#stored;
  }

  /** Whether leaving would lose work of the reader's. Proposals can be made again. */
  get unsaved() {
    const working = this.waiting.some(({ type }) => !HARMLESS.includes(type));
    return working || this.#sheet !== this.#untouched;
  }

  open(start = 'saved', id = this.id) {
    return this.run({ type: 'open', words: 'Loading the series' }, async () => {
      const query = { image: id, start };
      const opened = await api.follow('reading/open', { query }, step => this.#tell(step));
      this.choices = opened.choices ?? {};
      if (opened.choices) throw new Error('This series holds several scans. Choose one to read.');
      this.id = opened.view.sheet.image;
      keepTo(this.image, opened.frames);
      const { receipt, notices, importable, has_prior: hasPrior } = opened;
      Object.assign(this, { receipt, notices, importable, hasPrior, done: [], undone: [] });
      Object.assign(this, { conflict: false, selectedId: null, introduced: false });
      this.#show(opened.view);
      this.#untouched = this.#sheet;
      this.#stored = opened.as_saved ? this.#sheet : undefined;
    });
  }

  edit(action) {
    return this.run(action, async () => {
      const [before, sheet] = [this.#opened(), this.#sheet];
      const view = await api.json('reading/edit', { body: { sheet: before.sheet, action } });
      this.selectedId = view.selected ?? this.selectedId;
      this.#show(view);
      if (this.#sheet === sheet) return;
      this.done = [...this.done, before].slice(-UNDO_STEPS);
      this.undone = [];
    });
  }

  refuse(words) {
    this.error = words;
    this.changed();
  }

  refresh() {
    if (this.view?.sheet.prior && !this.error) this.edit({ type: 'refresh' });
  }

  undo = () => this.run({ type: 'undo' }, () => this.#travel(this.done, this.undone));
  redo = () => this.run({ type: 'redo' }, () => this.#travel(this.undone, this.done));

  save({ afterAny = false } = {}) {
    return this.run({ type: 'save' }, async () => {
      const { sheet } = this.#opened();
      if (this.saved) return;
      const body = { sheet, based_on: afterAny ? null : (this.receipt?.version ?? 0) };
      const { view, receipt } = await api.json('reading/save', { body });
      Object.assign(this, { receipt, conflict: false });
      this.#show(view);
      this.#untouched = this.#stored = this.#sheet;
    });
  }

  #tell(progress) {
    this.progress = progress;
    this.changed();
  }

  #opened() {
    if (!this.view) throw new Error(this.#whyClosed);
    return this.view;
  }

  #travel(from, to) {
    if (!from.length) return;
    to.push(this.view);
    this.#show(from.pop());
  }

  #show(view) {
    this.view = view;
    this.#sheet = JSON.stringify(view.sheet);
    this.lesions = view.sheet.entries.map(entry => ({ ...entry, ...view.rows[entry.id] }));
  }

  /** Do one thing at a time, in the order asked. Resolves to whether it worked. */
  run(action, work) {
    this.waiting.push(action);
    this.error = null;
    this.changed();
    this.#queue = this.#queue.then(async () => {
      try {
        if (action.words) this.#tell({ words: action.words });
        await work();
        return true;
      } catch (error) {
        this.error = error.message;
        this.conflict ||= action.type === 'save' && error.status === CONFLICT;
        if (action.type === 'open') this.#whyClosed = error.message;
        return false;
      } finally {
        this.waiting.shift();
        this.progress = null;
        this.changed();
      }
    });
    return this.#queue;
  }
}
