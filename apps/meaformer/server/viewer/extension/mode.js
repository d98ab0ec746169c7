// MeaFormer's OHIF mode: the viewer's own basic mode, with our panel, tools and choice of series.
// This is the one file that app-config.js names; it loads the rest.

import * as api from './api.js';
import { CALIPER, caliperTool, placeCalipers } from './calipers.js';
import { guardUnsavedWork, listenToKeys, select } from './commands.js';
import { desk, putAway, subscribe, turnTo, unsavedReadings } from './desk.js';
import { EXTENSION, PANEL, PROTOCOL, SAVED } from './extension.js';
import { overlayTool } from './overlay.js';
import { listenToPointer } from './pointer.js';
import { watchTraining } from './training.js';
import { giveWindow, redraw, seriesIn, showRead } from './viewports.js';

const PANEL_WIDTH_PX = 360;

let tools;
let session;

function addTools({ toolGroupService }) {
  if (!tools) {
    tools = [overlayTool(), caliperTool()];
    tools.forEach(tool => window.cornerstoneTools.addTool(tool));
  }
  for (const group of ['default', 'mpr'].map(id => toolGroupService.getToolGroup(id))) {
    tools.forEach(({ toolName }) => group.addTool(toolName));
    group.setToolEnabled(tools[0].toolName);
    group.setToolPassive(CALIPER);
  }
}

/** Start on the first lesion, once the reading is there and OHIF has finished with the viewport. */
function introduce(reading, loaded) {
  if (!reading?.view || reading.introduced || !loaded.has(reading.image)) return;
  reading.introduced = true;
  if (reading.lesions.length) select(reading.selected ?? reading.lesions[0]);
  else showRead(reading.image);
}

function enter(services) {
  const { viewportGridService: grid, cornerstoneViewportService: viewports } = services;
  session = new AbortController();
  const { signal } = session;
  addTools(services);
  listenToPointer(signal);
  listenToKeys(signal);
  watchTraining(signal);

  const follow = () => turnTo(seriesIn(grid.getState().activeViewportId));
  const loaded = new Set();
  const onLoaded = ({ viewportId }) => {
    loaded.add(seriesIn(viewportId));
    giveWindow(viewportId);
    follow();
    introduce(desk.reading, loaded);
  };
  const stops = [
    grid.subscribe(grid.EVENTS.GRID_STATE_CHANGED, follow).unsubscribe,
    grid.subscribe(grid.EVENTS.ACTIVE_VIEWPORT_ID_CHANGED, follow).unsubscribe,
    viewports.subscribe(viewports.EVENTS.VIEWPORT_DATA_CHANGED, onLoaded).unsubscribe,
    subscribe(() => {
      placeCalipers(desk.readings.values());
      redraw();
      introduce(desk.reading, loaded);
    }),
  ];
  signal.addEventListener('abort', () => stops.forEach(stop => stop()));
  // The prior study may have been changed in another tab meanwhile.
  window.addEventListener('focus', () => desk.reading?.refresh(), { signal });
}

function exit({ uiNotificationService }) {
  session.abort();
  placeCalipers([]);
  putAway();
  if (unsavedReadings().length) {
    uiNotificationService.show({
      title: 'Your reading is not saved',
      message: 'It is kept while this tab stays open. Open the study again to save it.',
      type: 'warning',
      duration: 15000,
    });
  }
}

async function modeFactory({ loadModules }) {
  const [viewer] = await loadModules(['@ohif/mode-longitudinal']);
  const base = await viewer.modeFactory({ modeConfiguration: {} });
  const [route] = base.routes;
  guardUnsavedWork();

  async function layoutTemplate({ servicesManager, studyInstanceUIDs: [study] }) {
    // If the server is down the viewer still opens, and the panel says what is wrong.
    const saved = await api.json('reading/saved', { query: { study } }).catch(() => []);
    servicesManager.services.hangingProtocolService.addCustomAttribute(SAVED, SAVED, displaySet =>
      saved.includes(displaySet.SeriesInstanceUID),
    );
    const { id, props } = await route.layoutTemplate();
    const panel = { rightPanelClosed: false, rightPanelInitialExpandedWidth: PANEL_WIDTH_PX };
    return { id, props: { ...props, ...panel, rightPanels: [PANEL, ...props.rightPanels] } };
  }

  return {
    ...base,
    id: 'meaformer',
    routeName: 'meaformer',
    displayName: 'Read with MeaFormer',
    routes: [{ path: 'meaformer', layoutTemplate }],
    extensions: { ...base.extensions, [EXTENSION]: '*' },
    hangingProtocol: PROTOCOL,
    isValidMode: ({ modalities }) => ({
      valid: modalities.split('\\').includes('CT'),
      description: 'MeaFormer reads CT.',
    }),
    onModeEnter(managers) {
      base.onModeEnter(managers);
      enter(managers.servicesManager.services);
    },
    onModeExit(managers) {
      exit(managers.servicesManager.services);
      base.onModeExit(managers);
    },
  };
}

export default { id: 'meaformer', modeFactory };
