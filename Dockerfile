# docker build --target worker .     a Dataflow worker
# docker build --target trainer .    the trainer, for NVIDIA GPUs

# Dataflow needs the launcher's versions of Python and Beam.
FROM python:3.14-slim AS worker
COPY --from=apache/beam_python3.14_sdk:2.79.0 /opt/apache/beam /opt/apache/beam
COPY pyproject.toml README.md LICENSE /src/
COPY schemas /src/schemas
COPY pipeline /src/pipeline
RUN pip install --no-cache-dir "/src[dataflow,s3]"
ENTRYPOINT ["/opt/apache/beam/boot"]

# PyTorch's wheels bring the CUDA libraries, and `docker run --gpus all` brings the driver.
FROM python:3.14 AS trainer
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY schemas schemas
COPY trainer trainer
RUN pip install --no-cache-dir ".[trainer,gcs,s3,tensorboard]"
ENTRYPOINT ["torchrun"]
