FROM python:3.15-slim AS build

RUN python -m venv /opt/bayesgate
WORKDIR /source
COPY . .
RUN /opt/bayesgate/bin/pip install --no-cache-dir --constraint requirements.lock ".[parquet]"


FROM python:3.15-slim

RUN useradd --system --uid 10001 --user-group bayesgate \
    && install --directory --owner bayesgate --group root --mode 770 /data \
    && install --directory --owner bayesgate --group bayesgate --mode 755 /var/cache/bayesgate
COPY --from=build /opt/bayesgate /opt/bayesgate
ENV PATH=/opt/bayesgate/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    BAYESGATE_DATA_DIR=/data \
    NUMBA_CACHE_DIR=/var/cache/bayesgate
USER bayesgate
WORKDIR /data

# Any user can read this cache. On another kind of processor, the kernels are compiled again.
RUN python -m bayesgate.server.warmup

VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/readyz')"]
ENTRYPOINT ["bayesgate"]
CMD ["serve", "--host", "0.0.0.0"]
