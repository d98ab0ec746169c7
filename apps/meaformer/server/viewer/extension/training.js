// The state of the site's model, asked for now and then, and when the reader comes back.

import * as api from './api.js';
import { update } from './desk.js';

const EVERY_MS = 20000;

export function watchTraining(signal) {
  const ask = async () => {
    const model = await api.json('reading/model').catch(() => null);
    update({ model });
  };
  const timer = setInterval(ask, EVERY_MS);
  signal.addEventListener('abort', () => clearInterval(timer));
  window.addEventListener('focus', ask, { signal });
  ask();
}
