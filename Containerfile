# vLLM's own image, with LoadGen and mlperf-submit beside it. For AMD or the CPU, pass the makers'
# vllm-openai-rocm or vllm-openai-cpu image as BASE_IMAGE. It needs Python 3.11 to 3.13.
ARG BASE_IMAGE=docker.io/vllm/vllm-openai:v0.32.0
FROM ${BASE_IMAGE}

# An environment of its own, so that our pins never change vLLM's.
COPY requirements/run.lock /opt/mlperf-submit/source/requirements/
RUN python3 -m venv /opt/mlperf-submit/env \
 && /opt/mlperf-submit/env/bin/pip install --no-cache-dir --require-hashes \
    -r /opt/mlperf-submit/source/requirements/run.lock

COPY Containerfile LICENSE README.md pyproject.toml /opt/mlperf-submit/source/
COPY checkers /opt/mlperf-submit/source/checkers
COPY submission /opt/mlperf-submit/source/submission
COPY systems /opt/mlperf-submit/source/systems
COPY templates /opt/mlperf-submit/source/templates
RUN /opt/mlperf-submit/env/bin/pip install --no-cache-dir --no-deps --no-build-isolation \
    /opt/mlperf-submit/source

# The local engine then uses the image's vLLM, and sets up none.
ENV MLPERF_SUBMIT_VLLM=vllm
WORKDIR /project
ENTRYPOINT ["/opt/mlperf-submit/env/bin/mlperf-submit"]
CMD ["--help"]
