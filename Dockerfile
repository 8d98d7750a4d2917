ARG BASE=debian:bookworm-slim

FROM ${BASE} AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv \
    && python3 -m venv /opt/tools \
    && /opt/tools/bin/pip install --no-cache-dir uv
WORKDIR /source
COPY pyproject.toml README.md ./
COPY service/__init__.py service/
# Intel's runtime is proprietary and only for x86-64, so the image has PoCL instead.
RUN printf '%s\n' intel-opencl-rt intel-cmplr-lib-rt > excluded.txt \
    && /opt/tools/bin/uv venv --python /usr/bin/python3 /opt/fusewire \
    && /opt/tools/bin/uv pip install --python /opt/fusewire --no-cache --compile-bytecode \
        --excludes excluded.txt --requirements pyproject.toml
COPY . .
RUN /opt/tools/bin/uv pip install --python /opt/fusewire --no-cache --compile-bytecode --no-deps .

FROM ${BASE}
# The NVIDIA container runtime mounts the driver under --gpus, but doesn't register it with OpenCL.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates pocl-opencl-icd python3 \
    && rm -rf /var/lib/apt/lists/* \
    && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd \
    && useradd --uid 10001 --no-create-home --home-dir /tmp --shell /usr/sbin/nologin fusewire \
    && install -d -o fusewire -g fusewire /data
COPY --from=build /opt/fusewire /opt/fusewire
ENV PATH=/opt/fusewire/bin:$PATH \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    FUSEWIRE_HOST=0.0.0.0 \
    FUSEWIRE_PORT=8000 \
    FUSEWIRE_DATA_DIR=/data
USER 10001:10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=60s --timeout=5s CMD ["python", "-c", \
    "import os, urllib.request; urllib.request.urlopen(f'http://127.0.0.1:{os.environ[\"FUSEWIRE_PORT\"]}/healthz')"]
ENTRYPOINT ["fusewire"]
CMD ["serve"]
