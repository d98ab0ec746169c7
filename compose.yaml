# MeaFormer beside an Orthanc archive. Both ask for a login, and answer on this computer alone.
name: meaformer

services:
  meaformer:
    build: { context: ., target: meaformer }
    command: serve --studies http://orthanc:8042/dicom-web --host 0.0.0.0
    environment:
      MEAFORMER_TOKEN: ${MEAFORMER_TOKEN:?Put it in .env, as docs/installation.md shows}
      MONAI_LABEL_DICOMWEB_USERNAME: meaformer
      MONAI_LABEL_DICOMWEB_PASSWORD: ${ORTHANC_PASSWORD:?Put it in .env, as docs/installation.md shows}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["workspace:/data"]
    depends_on: [orthanc]
    init: true
    restart: unless-stopped

  orthanc:
    build: { context: ., target: orthanc }
    environment:
      ORTHANC_PASSWORD: ${ORTHANC_PASSWORD:?Put it in .env, as docs/installation.md shows}
    ports: ["127.0.0.1:8042:8042"]
    volumes: ["archive:/data"]
    restart: unless-stopped

volumes:
  workspace:
  archive:
