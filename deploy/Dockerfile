# From the repository's root: docker build --file deploy/Dockerfile --tag flowglass .
FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/flowglass && /opt/flowglass/bin/pip install --no-cache-dir --constraint requirements.txt .

FROM python:3.11-slim
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 libpcap0.8 && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 --create-home flowglass \
    && install --directory --owner flowglass --mode 0700 /data /files
COPY --from=build /opt/flowglass /opt/flowglass
ENV PATH=/opt/flowglass/bin:$PATH FLOWGLASS_DATA_DIR=/data NUMBA_CACHE_DIR=/data/kernels PYTHONUNBUFFERED=1
USER flowglass
VOLUME /data
EXPOSE 8050
ENTRYPOINT ["flowglass"]
CMD ["serve", "--host", "0.0.0.0"]
