# Serves a teacher or a student. Build from the repository's root:
#   docker build -f services/Dockerfile --build-arg EXTRA=cpu|gpu|student .
FROM python:3.11-slim-bookworm
ARG EXTRA=cpu
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt
WORKDIR /src

# The default torch for Linux brings gigabytes of CUDA libraries, which only the GPU image can use.
COPY constraints.txt ./
RUN if [ "$EXTRA" = cpu ]; then pip install --no-deps --index-url https://download.pytorch.org/whl/cpu torch; fi
COPY . ./
RUN pip install ".[$EXTRA]" \
    && useradd --uid 10001 --home-dir /cache tutelage \
    && install --directory --owner tutelage /cache /runs

USER 10001
WORKDIR /cache
ENV TUTELAGE_CACHE=/cache/tutelage HF_HOME=/cache/huggingface ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1
# GKE mounts the NVIDIA driver here, and leaves it to the image to look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# torch would compile a few GPU kernels on first use, and the image has no C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
EXPOSE 8000
ENTRYPOINT ["tutelage"]
CMD ["serve", "--help"]
