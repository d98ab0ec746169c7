// One lesion in the panel: its sizes, its history and, once selected, what can be done to it.

import { change, pick, select, settle } from './commands.js';
import { desk, TOOLS } from './desk.js';
import { picture } from './pictures.js';
import { button, choice, h, list } from './react.js';

export function toolButton(tool) {
  const { label, key, hint } = TOOLS[tool];
  const props = { key: tool, title: `${hint} (${key.toUpperCase()})` };
  return button(label, () => pick(tool), { ...props, 'aria-pressed': desk.tool === tool });
}

const deleteButton = () => button('Delete', () => change('delete'), { title: 'Delete (Del)' });

function axis(name, length, interval, counted) {
  const title = 'Nine readers in ten would measure within this range';
  return h(
    'span',
    { className: name === counted ? `${name} counted` : name },
    `${name === 'long' ? 'Long' : 'Short'} `,
    h('b', {}, length.toFixed(1)),
    interval && h('small', { title }, ` ${interval.map(end => end.toFixed(0)).join('–')}`),
  );
}

function sizes({ measures: m, status_words, counted_axis }) {
  if (!m) return h('div', { className: 'sizes' }, status_words);
  const millilitres = m.volume_mm3 / 1000;
  return h(
    'div',
    { className: 'sizes' },
    axis('long', m.long_axis_mm, m.long_axis_interval_mm, counted_axis),
    axis('short', m.short_axis_mm, m.short_axis_interval_mm, counted_axis),
    h('span', {}, 'mm'),
    h('span', { className: 'volume' }, `${millilitres.toFixed(millilitres < 10 ? 2 : 1)} mL`),
  );
}

function pictures(lesion, view) {
  const before = lesion.before.map(({ id, caption, request }) =>
    picture(caption, request, view.priors.find(prior => prior.id === id).outline),
  );
  const now = picture('Now', lesion.picture, lesion.outline);
  return h('div', { className: 'pictures' }, [...before, now]);
}

function description(lesion, view) {
  const name = h('input', {
    key: lesion.name ?? '',
    'aria-label': 'Name',
    placeholder: 'Name',
    maxLength: 64,
    defaultValue: lesion.name ?? '',
    onKeyDown: ({ key, target }) => key === 'Enter' && target.blur(),
    // The lesion is named here, since the click that ends the typing may select another.
    onBlur: ({ target: { value } }) =>
      value !== (lesion.name ?? '') &&
      desk.reading.edit({ type: 'describe', id: lesion.id, name: value }),
  });
  if (lesion.parents.length) {
    return h('div', { className: 'fields' }, name, lesion.outline && deleteButton());
  }
  const organs = [...new Set([...view.organs, lesion.organ].filter(Boolean))];
  const node = h('input', {
    type: 'checkbox',
    checked: Boolean(lesion.node),
    onChange: ({ target }) => change('describe', { node: target.checked }),
  });
  const kinds = [
    ['target', 'Target'],
    ['non-target', 'Non-target'],
  ];
  return h(
    'div',
    { className: 'fields' },
    name,
    choice('Organ', lesion.organ ?? '', [['', 'Organ…'], ...organs.map(o => [o, o])], organ =>
      change('describe', { organ }),
    ),
    h('label', {}, node, ' Node'),
    !view.sheet.prior &&
      choice('Kind', lesion.counts_as, kinds, kind => change('describe', { kind })),
  );
}

function followUp(lesion, view) {
  const others = view.priors.filter(({ id }) => !lesion.parents.includes(id));
  const named = others.map(({ id, title }) => [id, title]);
  const relink = parents => change('link', { parents });
  const fresh = lesion.parents.length ? [['new', 'None: it is new']] : [];
  const linked = lesion.parents.length > 0;
  return h(
    'div',
    { className: 'fields' },
    choice('Finding', '', [['', 'Mark as…'], ...lesion.verdicts], verdict =>
      settle('mark', { verdict }),
    ),
    lesion.outline &&
      choice('Relink', '', [['', 'Relink to…'], ...named, ...fresh], id =>
        relink(id === 'new' ? [] : [id]),
      ),
    lesion.outline &&
      linked &&
      named.length > 0 &&
      choice('Merge', '', [['', 'Merge with…'], ...named], id => relink([...lesion.parents, id])),
  );
}

function actions(lesion, view) {
  const linked = lesion.parents.length > 0;
  const tools = [
    ...(lesion.outline ? ['include', 'exclude'] : []),
    ...(linked || !lesion.outline ? ['move'] : []),
    ...(linked && lesion.outline ? ['split'] : []),
  ];
  const accept = { className: 'primary', title: 'Accept, and go to the next (Enter)' };
  return h(
    'div',
    { className: 'details', onClick: event => event.stopPropagation() },
    h(
      'div',
      { className: 'buttons' },
      lesion.accept_words && button(lesion.accept_words, () => settle('accept'), accept),
      tools.map(toolButton),
      !linked && deleteButton(),
    ),
    view.sheet.prior && followUp(lesion, view),
    description(lesion, view),
  );
}

export function row(lesion, { view, selectedId }) {
  const selected = lesion.id === selectedId;
  const tag = (className, words) => h('span', { className: `tag ${className}` }, words);
  return h(
    'li',
    {
      key: lesion.id,
      className: 'lesion',
      'data-id': lesion.id,
      'aria-current': selected,
      style: { borderLeftColor: lesion.color },
      onClick: () => select(lesion),
      ref: selected ? reveal : null,
    },
    h(
      'div',
      { className: 'head' },
      h('b', { className: 'title', style: { color: lesion.color } }, lesion.title),
      lesion.needs_review && tag('review', 'review'),
      lesion.pending && tag('pending', 'proposed'),
      tag('kind', lesion.kind_words),
    ),
    sizes(lesion),
    lesion.history && h('div', { className: 'history' }, lesion.history),
    list('warnings', lesion.warnings),
    view.sheet.prior && pictures(lesion, view),
    selected && actions(lesion, view),
  );
}

function reveal(element) {
  element?.scrollIntoView({ block: 'nearest' });
}
