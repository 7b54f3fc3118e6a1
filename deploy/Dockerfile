# From the checkout's root: docker build --file deploy/Dockerfile --tag wavegate .
# `--target cpu` leaves out NVIDIA's libraries. docs/deploy.md has the rest.

FROM rust:1.95-slim-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends make
WORKDIR /source
COPY . .
RUN cargo install --locked --path cli --root /built

FROM python:3.12-slim-bookworm AS nvidia
# More of NVIDIA's packages, such as cuBLASLt and cuDNN.
ARG LIBRARIES=""
RUN pip install --no-cache-dir --no-deps --target /packages \
      nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96 \
      nvidia-cuda-crt==13.0.88 nvidia-cuda-cccl==13.0.85 $LIBRARIES \
 && find /packages \( -name '*.alt.so*' -o -name '*_static.a' -o -name 'libcudart.so*' \) -delete

FROM debian:bookworm-slim AS cpu
# tini collects the compilers that a crashed sidecar leaves behind.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates tini \
 && rm -r /var/lib/apt/lists/* \
 && install --directory --owner 65532 --group 65532 --mode 700 /data
COPY --from=build /built/bin/wavegate /usr/local/bin/
USER 65532:65532
VOLUME /data
# `wavegate backup -` needs a temporary folder, and the root may be read-only.
ENV TMPDIR=/data
EXPOSE 8470
ENTRYPOINT ["tini", "--", "wavegate"]
CMD ["serve", "--listen", "0.0.0.0:8470", "--data", "/data"]

FROM cpu AS cuda
COPY --from=nvidia /packages/nvidia /opt/nvidia
# The driver is the host's. Some runtimes mount it at /usr/local/nvidia.
ENV LD_LIBRARY_PATH=/opt/nvidia/cu13/lib:/opt/nvidia/cudnn/lib:/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
