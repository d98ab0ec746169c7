// What MeaFormer needs of OHIF's viewports.

const SOFT_TISSUE_HU = [-150, 250];

export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
export const minus = (a, b) => a.map((value, axis) => value - b[axis]);
export const distance = (a, b) => Math.hypot(...minus(a, b));

const shown = () => window.services.cornerstoneViewportService.getRenderingEngine()?.getViewports();

/** The CT series in a viewport, which is also its image id on the server. */
export function seriesIn(viewportId) {
  const { viewportGridService, displaySetService } = window.services;
  const uids = viewportGridService.getState().viewports.get(viewportId)?.displaySetInstanceUIDs;
  return uids
    ?.map(uid => displaySetService.getDisplaySetByUID(uid))
    .find(displaySet => displaySet?.Modality === 'CT')?.SeriesInstanceUID;
}

/** By series, where it holds several acquisitions: the frames of the one being read. */
const framesRead = new Map();

export const keepTo = (image, frames) => framesRead.set(image, frames && new Set(frames));

function isRead(image, imageId) {
  const frames = framesRead.get(image);
  if (!frames || !imageId) return !frames;
  const { SOPInstanceUID } = window.cornerstone.metaData.get('instance', imageId) ?? {};
  return frames.has(`${SOPInstanceUID}/${imageId.match(/frames?[/=](\d+)/)?.[1] ?? 1}`);
}

/** False on another acquisition's image, which lies at the same place but shows another moment. */
export function showsRead(viewport) {
  const imageId = viewport.type === 'stack' ? viewport.getCurrentImageId() : null;
  return isRead(seriesIn(viewport.id), imageId);
}

/** Turn from another acquisition to the same place in the one being read. */
export function showRead(image) {
  const astray = viewportsOf(image).find(viewport => !showsRead(viewport));
  if (astray) jumpTo(image, astray.canvasToWorld([0, 0]));
}

export function frameOf(image) {
  const displaySets = window.services.displaySetService.getDisplaySetsForSeries(image);
  return displaySets[0]?.instances[0].FrameOfReferenceUID;
}

export function viewportsOf(image) {
  return (shown() ?? []).filter(({ id, type }) => type !== 'volume3d' && seriesIn(id) === image);
}

/** The plane on show, as its normal and a function that gives a point's height above it in mm. */
export function planeOf(viewport) {
  const normal = viewport.getCamera().viewPlaneNormal;
  const level = dot(viewport.canvasToWorld([0, 0]), normal);
  return { normal, height: point => dot(point, normal) - level };
}

export function redraw() {
  for (const { element } of shown() ?? []) {
    window.cornerstoneTools.utilities.triggerAnnotationRender(element);
  }
}

/** OHIF spreads a CT that names no window over its whole range, which hides all soft tissue. */
export function giveWindow(viewportId) {
  const viewport = window.services.cornerstoneViewportService.getCornerstoneViewport(viewportId);
  if (!seriesIn(viewportId) || viewport?.type !== 'stack') return;
  const { windowWidth } =
    window.cornerstone.metaData.get('voiLutModule', viewport.getCurrentImageId()) ?? {};
  if (!windowWidth?.length) setWindow(viewport, SOFT_TISSUE_HU);
}

function setWindow(viewport, [lower, upper]) {
  viewport.setProperties({ voiRange: { lower, upper } });
  viewport.render();
}

/** Bring a point to the screen: its slice and, if given, the window that shows it best. */
export function jumpTo(image, point, windowHu) {
  const { metaData, utilities } = window.cornerstone;
  for (const viewport of viewportsOf(image)) {
    if (windowHu) setWindow(viewport, windowHu);
    if (viewport.type === 'stack') {
      const { normal } = planeOf(viewport);
      const apart = viewport.getImageIds().map(imageId => {
        const origin = metaData.get('imagePlaneModule', imageId).imagePositionPatient;
        return isRead(image, imageId) ? Math.abs(dot(minus(point, origin), normal)) : Infinity;
      });
      // Debounced, the jump counts from the slice on its way, and not from the one still shown.
      const imageIndex = apart.indexOf(Math.min(...apart));
      utilities.jumpToSlice(viewport.element, { imageIndex, debounceLoading: true });
    } else {
      viewport.jumpToWorld(point);
    }
  }
}
