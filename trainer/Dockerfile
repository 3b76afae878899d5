# Distils on the CPU. Build from the repository's root:
#   docker build -f trainer/Dockerfile .
FROM python:3.11-slim-bookworm
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt
WORKDIR /src

COPY constraints.txt ./
RUN pip install --no-deps --index-url https://download.pytorch.org/whl/cpu torch
COPY . ./
RUN pip install ".[cpu]" \
    && useradd --uid 10001 --home-dir /cache tutelage \
    && install --directory --owner tutelage /cache /runs

USER 10001
WORKDIR /runs
ENV TUTELAGE_CACHE=/cache/tutelage HF_HOME=/cache/huggingface ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1
ENTRYPOINT ["tutelage"]
CMD ["distill", "--help"]
