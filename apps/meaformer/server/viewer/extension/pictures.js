// Small pictures of a lesion before and now, drawn by the server at one scale.

import * as api from './api.js';
import { update } from './desk.js';
import { h } from './react.js';

const KEPT = 400;
const addresses = new Map();

function addressOf({ key, ...body }, outline) {
  if (!addresses.has(key)) {
    addresses.set(key, null);
    api.blob('reading/picture', { body: { ...body, outline } }).then(
      picture => {
        addresses.set(key, URL.createObjectURL(picture));
        update();
      },
      () => addresses.delete(key),
    );
    for (const [old, address] of [...addresses].slice(0, -KEPT)) {
      URL.revokeObjectURL(address);
      addresses.delete(old);
    }
  }
  return addresses.get(key);
}

export function picture(caption, request, outline) {
  const src = request && addressOf(request, outline);
  return h(
    'figure',
    { key: caption },
    src ? h('img', { src, alt: caption }) : h('div', { className: 'blank' }),
    h('figcaption', {}, caption),
  );
}
