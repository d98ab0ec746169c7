// The bundled OHIF's settings. Every address is on the server that sent this file.

const dicomweb = new URL('/dicomweb', location).href;
const unlisted = { displayName: '' };

window.config = {
  routerBasename: '/ohif/',
  showStudyList: true,
  showPatientInfo: 'visibleReadOnly',
  groupEnabledModesFirst: true,
  extensions: [],
  modes: ['/reading/extension/mode.js'],
  modesConfiguration: {
    '@ohif/mode-tmtv': unlisted,
    '@ohif/mode-microscopy': unlisted,
  },
  investigationalUseDialog: { option: 'never' },
  showCPUFallbackMessage: true,
  showLoadingIndicator: true,
  strictZSpacingForVolumeViewport: true,
  useSharedArrayBuffer: 'FALSE',
  defaultDataSourceName: 'dicomweb',
  dataSources: [
    {
      namespace: '@ohif/extension-default.dataSourcesModule.dicomweb',
      sourceName: 'dicomweb',
      configuration: {
        friendlyName: 'MeaFormer',
        name: 'MeaFormer',
        qidoRoot: dicomweb,
        wadoRoot: dicomweb,
        imageRendering: 'wadors',
        thumbnailRendering: 'wadors',
        qidoSupportsIncludeField: true,
        enableStudyLazyLoad: true,
        supportsFuzzyMatching: false,
        supportsWildcard: true,
        bulkDataURI: { enabled: true },
      },
    },
  ],
};

// The stock MONAI Label panel assumes port 8000 unless this cookie says otherwise.
document.cookie = `MONAILABEL_SERVER_URL=${location.origin}/; SameSite=Strict`;
