// Keeps one of Cornerstone's bidirectional calipers on each measured lesion.

import { desk } from './desk.js';
import { distance, frameOf, minus, planeOf, seriesIn, showsRead } from './viewports.js';

export const CALIPER = 'MeaFormerCaliper';
const STYLE = {
  lineWidth: '1.5',
  lineDash: '',
  textBoxBackground: 'rgba(0, 0, 0, 0.6)',
  textBoxFontSize: '13px',
};

/** By annotation UID: the annotation, and the reading and lesion that it was last set from. */
const calipers = new Map();

const endsOf = ({ outline }) => [...outline.long_axis.ends_mm, ...outline.short_axis.ends_mm];

function caption({ label, sheetLengths, handles: { points } }) {
  const [long, short] = sheetLengths.map((length, axis) => {
    const drawn = distance(points[2 * axis], points[2 * axis + 1]);
    // Unless it is being dragged, it shows the panel's number, which may round the other way.
    return (Math.abs(drawn - length) < 0.01 ? length : drawn).toFixed(1);
  });
  return [label, `${long} × ${short} mm`];
}

export function caliperTool() {
  return class extends window.cornerstoneTools.BidirectionalTool {
    static toolName = CALIPER;

    constructor(...properties) {
      super(...properties);
      this.configuration.getTextLines = caption;
      // Only the ends take hold, so that a click inside a lesion never shifts its caliper.
      this.isPointNearTool = () => false;
      // Newer OHIFs have an undo of their own, which would move a caliper behind the sheet's back.
      this.createMemo = () => {};
    }

    filterInteractableAnnotationsForElement(element, annotations) {
      const { viewport } = window.cornerstone.getEnabledElement(element);
      const [image, plane] = [seriesIn(viewport.id), planeOf(viewport)];
      if (!showsRead(viewport)) return [];
      return annotations.filter(({ annotationUID, data }) => {
        const { reading, lesion } = calipers.get(annotationUID) ?? {};
        const onPlane = point => Math.abs(plane.height(point)) < lesion.grid.reach_mm;
        return desk.outlinesShown && reading?.image === image && data.handles.points.every(onPlane);
      });
    }
  };
}

function place(uid, reading, lesion) {
  const { state, config } = window.cornerstoneTools.annotation;
  const annotation = state.getAnnotation(uid) ?? {
    annotationUID: uid,
    isVisible: true,
    metadata: { toolName: CALIPER, FrameOfReferenceUID: frameOf(reading.image) },
    data: { handles: { activeHandleIndex: null, textBox: { hasMoved: false } }, cachedStats: {} },
  };
  annotation.data.label = lesion.needs_review ? `${lesion.title} (review)` : lesion.title;
  annotation.data.sheetLengths = [lesion.measures.long_axis_mm, lesion.measures.short_axis_mm];
  annotation.data.handles.points = structuredClone(endsOf(lesion));
  annotation.invalidated = true;
  const colors = ['color', 'textBoxColor'].flatMap(part =>
    ['', 'Highlighted', 'Selected'].map(when => [part + when, lesion.color]),
  );
  config.style.setAnnotationStyles(uid, { ...Object.fromEntries(colors), ...STYLE });
  calipers.set(uid, { annotation, reading, lesion });
  if (!state.getAnnotation(uid)) state.addAnnotation(annotation);
}

export function placeCalipers(readings) {
  const { state } = window.cornerstoneTools.annotation;
  const spare = new Set(calipers.keys());
  for (const reading of readings) {
    for (const lesion of reading.lesions.filter(each => each.outline)) {
      const uid = `meaformer-${reading.image}-${lesion.id}`;
      spare.delete(uid);
      if (calipers.get(uid)?.lesion !== lesion || !state.getAnnotation(uid)) {
        place(uid, reading, lesion);
      }
    }
  }
  for (const uid of spare) {
    calipers.delete(uid);
    state.removeAnnotation(uid);
  }
}

/** Tell the server of each caliper that the reader has dragged. */
export function sendDraggedCalipers() {
  for (const [uid, caliper] of calipers) {
    const { annotation, reading, lesion } = caliper;
    const ends_mm = annotation.data.handles.points.map(point => [...point]);
    const before = caliper.sent ?? endsOf(lesion);
    if (ends_mm.every((end, index) => distance(end, before[index]) < 0.01)) continue;
    caliper.sent = ends_mm;
    reading.edit({ type: 'caliper', id: lesion.id, ends_mm }).then(worked => {
      // The screen must never show a length that the sheet does not hold.
      if (!worked && calipers.get(uid) === caliper) place(uid, reading, lesion);
      reading.changed();
    });
  }
}

export function overCaliperEnd(viewport, canvasPoint) {
  const plane = planeOf(viewport);
  const under = (end, { grid }) =>
    Math.abs(plane.height(end)) < grid.reach_mm &&
    Math.hypot(...minus(viewport.worldToCanvas(end), canvasPoint)) < 4;
  return [...calipers.values()].some(
    ({ reading, lesion }) =>
      reading.image === seriesIn(viewport.id) && endsOf(lesion).some(end => under(end, lesion)),
  );
}
