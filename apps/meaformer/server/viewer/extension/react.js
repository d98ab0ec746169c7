// OHIF draws its panels with React 18 but does not expose it, so this makes React's elements
// and one class component by hand. React then keeps focus across updates, and text as text.

export function h(type, { key = null, ref = null, ...props } = {}, ...children) {
  if (children.length) props.children = children;
  return { $$typeof: Symbol.for('react.element'), type, key, ref, props, _owner: null };
}

/** A component that draws `view()` again each time that `subscribe` calls back. */
export function live(view, subscribe) {
  class Live {
    render = view;

    componentDidMount() {
      this.unsubscribe = subscribe(() => this.updater.enqueueForceUpdate(this));
    }

    componentWillUnmount() {
      this.unsubscribe();
    }
  }
  Live.prototype.isReactComponent = {};
  return Live;
}

export function button(label, onClick, props = {}) {
  // Keeping the focus off a clicked button leaves Enter free to accept the next lesion.
  const onMouseDown = event => {
    event.preventDefault();
    document.activeElement.blur();
  };
  return h('button', { type: 'button', onClick, onMouseDown, ...props }, label);
}

/** A drop-down of `[value, words]` pairs. */
export function choice(label, value, options, onChoose) {
  const onChange = ({ target }) => {
    target.blur();
    onChoose(target.value);
  };
  return h(
    'select',
    { 'aria-label': label, title: label, value, onChange },
    options.map(([option, words]) => h('option', { key: option, value: option }, words)),
  );
}

export function list(className, lines) {
  const items = lines.map((line, index) => h('li', { key: index }, line));
  return items.length > 0 && h('ul', { className }, items);
}
