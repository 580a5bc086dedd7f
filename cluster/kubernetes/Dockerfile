# One image for the CronJob, the scheduler and the workers. Build it from the repository's root:
#   docker build -f cluster/kubernetes/Dockerfile -t dquant:0.3.0 .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY dquant dquant
RUN python -m venv /opt/dquant \
    && /opt/dquant/bin/pip install --no-cache-dir --constraint constraints.txt '.[kubernetes,s3]'

FROM python:3.12-slim
COPY --from=build /opt/dquant /opt/dquant
RUN useradd --uid 10001 --no-create-home --home-dir /tmp dquant
# Only /tmp is writable in the pods.
ENV PATH=/opt/dquant/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba
USER 10001
WORKDIR /tmp
ENTRYPOINT ["dquant"]
