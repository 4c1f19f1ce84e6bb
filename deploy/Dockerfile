# From the top of the checkout: docker build -f deploy/Dockerfile -t lojaviva .
FROM python:3.15-slim-trixie AS build
RUN python -m venv /opt/lojaviva
WORKDIR /source
COPY requirements.txt .
RUN /opt/lojaviva/bin/pip install --no-cache-dir -r requirements.txt
COPY . .
RUN /opt/lojaviva/bin/pip install --no-cache-dir --no-deps .

FROM python:3.15-slim-trixie
# pg_dump and pg_restore, of the same major version as the server in compose.yaml,
# and the browser check's sandbox and Chromium.
RUN apt-get update \
    && apt-get install -y --no-install-recommends postgresql-client-17 \
        bubblewrap chromium-headless-shell libnss3-tools \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /var/lib/lojaviva lojaviva
COPY --from=build /opt/lojaviva /opt/lojaviva
ENV PATH=/opt/lojaviva/bin:$PATH LOJAVIVA_DATA_DIR=/var/lib/lojaviva
USER lojaviva
WORKDIR /var/lib/lojaviva
EXPOSE 8000
ENTRYPOINT ["lojaviva"]
CMD ["web", "--host", "0.0.0.0"]
