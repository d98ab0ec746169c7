// The OHIF extension that the mode depends on: the panel, and which series opens first.

import { subscribe } from './desk.js';
import { panel } from './panel.js';
import { live } from './react.js';

export const EXTENSION = import.meta.url;
export const PANEL = 'meaformer.panelModule.reading';
export const PROTOCOL = 'meaformer';
export const SAVED = 'hasMeaFormerReading';

const rule = (weight, attribute, constraint) => ({ weight, attribute, constraint });
const viewport = {
  viewportOptions: { viewportType: 'stack', toolGroupId: 'default', allowUnmatchedView: true },
  displaySets: [{ id: 'scan' }],
};

/** The series asked for, else the one already read, else the CT with most slices, not a scout. */
const protocol = {
  id: PROTOCOL,
  name: 'MeaFormer',
  protocolMatchingRules: [],
  toolGroupIds: ['default'],
  numberOfPriorsReferenced: 0,
  defaultViewport: { ...viewport, displaySets: [{ id: 'scan', matchedDisplaySetsIndex: -1 }] },
  displaySetSelectors: {
    scan: {
      seriesMatchingRules: [
        rule(400, 'isDisplaySetFromUrl', { equals: true }),
        rule(200, SAVED, { equals: true }),
        rule(100, 'Modality', { equals: 'CT' }),
        ...[3, 10, 25, 50, 100, 200, 400, 800].map(value =>
          rule(1, 'numImageFrames', { greaterThan: { value } }),
        ),
      ],
    },
  },
  stages: [
    {
      name: 'Read',
      viewportStructure: { layoutType: 'grid', properties: { rows: 1, columns: 1 } },
      viewports: [
        {
          ...viewport,
          viewportOptions: {
            ...viewport.viewportOptions,
            initialImageOptions: { preset: 'middle' },
          },
        },
      ],
    },
  ],
};

export default {
  id: 'meaformer',
  preRegistration() {
    const href = new URL('panel.css', import.meta.url);
    const link = { rel: 'stylesheet', href, crossOrigin: 'anonymous' };
    document.head.append(Object.assign(document.createElement('link'), link));
  },
  getPanelModule: () => [
    {
      name: 'reading',
      label: 'MeaFormer',
      iconName: 'tab-patient-info',
      iconLabel: 'MeaFormer',
      component: live(panel, subscribe),
    },
  ],
  getHangingProtocolModule: () => [{ name: PROTOCOL, protocol }],
};
