# The archive of compose.yaml: Debian's Orthanc, which the tests run against.
FROM debian:bookworm-slim AS orthanc
RUN apt-get update \
    && apt-get install --yes --no-install-recommends orthanc orthanc-dicomweb \
    && rm -r /var/lib/apt/lists/* \
    && install --directory --owner orthanc --mode 700 /data
COPY docker/orthanc.json /etc/meaformer/orthanc.json
USER orthanc
WORKDIR /data
CMD ["/usr/sbin/Orthanc", "/etc/meaformer/orthanc.json"]

FROM python:3.11-slim-bookworm AS meaformer
# For a GPU, build with --build-arg TORCH_INDEX=https://pypi.org/simple
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY requirements.txt .
RUN pip install --index-url "$TORCH_INDEX" "$(grep ^torch== requirements.txt)" \
    && pip install --no-deps --requirement requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY apps apps
RUN pip install --no-deps . \
    && useradd --create-home meaformer \
    && install --directory --owner meaformer --mode 700 /data
USER meaformer
WORKDIR /data
ENTRYPOINT ["meaformer"]
