# One image for every service. It runs on a CPU or, given one, on an NVIDIA GPU.
#   Smaller, CPU only:   --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cpu
#   With the encoders:   --target offline [--build-arg ENCODERS="TIMM_NAME ..."]

# Any Debian with Python 3.11 or 3.12 and its venv module. If it has PyTorch, that one is used.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

# A stage of its own, so that other edits to pyproject.toml do not install everything again.
FROM ${BASE} AS requirements
COPY pyproject.toml .
RUN python3 -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > /requirements.txt

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/venv/bin:$PATH
WORKDIR /source
COPY --from=requirements /requirements.txt ./
COPY constraints.txt ./
ARG TORCH_INDEX
RUN python3 -m venv --system-site-packages /opt/venv \
    && if python -c "import torchvision" 2>/dev/null; then sed -i -E '/^torch(vision)?==/d' constraints.txt; \
    else pip install -c constraints.txt --no-deps ${TORCH_INDEX:+--index-url $TORCH_INDEX} torch torchvision; fi \
    && pip install -c constraints.txt -r requirements.txt
# Large parts of the dependencies that nothing here loads.
RUN cd /opt/venv/lib/python3*/site-packages \
    && rm -rf kubernetes/aio onnx/backend/test pandas/tests pyarrow/include pyarrow/tests ray/jars ray/rllib
# Apart from its dependencies, so that a new release is a small layer.
COPY pyproject.toml README.md LICENSE ./
COPY cereals_common cereals_common
COPY services services
RUN pip install --no-deps --prefix /opt/cereals .

FROM ${BASE} AS runtime
# KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates wget \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 cereals
COPY --from=build /opt/venv /opt/venv
COPY --from=build /opt/cereals /opt/venv
# USER names the account where a platform assigns its own uid. GKE mounts the GPU's driver in
# /usr/local/nvidia, and leaves it to the image to look there.
ENV PATH=/opt/venv/bin:$PATH HOME=/home/cereals USER=cereals PYTHONUNBUFFERED=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001:10001
WORKDIR /home/cereals
ENTRYPOINT ["cereals"]
CMD ["--help"]

FROM runtime AS weights
ARG ENCODERS
COPY scripts/download_weights.py .
RUN python download_weights.py /tmp/weights $ENCODERS

FROM runtime AS offline
COPY --from=weights /tmp/weights /opt/weights
ENV CEREALS_MODEL__WEIGHTS=/opt/weights

FROM runtime
