# Copy lojaviva.env.example to .env and fill it in, then: docker compose up -d --build
# Put a TLS proxy, such as nginx.conf, in front of 127.0.0.1:8000.
name: lojaviva

x-part: &part
  image: lojaviva
  pull_policy: never
  env_file: .env
  environment:
    DATABASE_URL: postgresql://lojaviva:${POSTGRES_PASSWORD:?set it in .env}@postgres/lojaviva
    REDIS_URL: redis://redis:6379/0
  volumes: [data:/var/lib/lojaviva]
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    migrate: {condition: service_completed_successfully}

services:
  migrate:
    <<: *part
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_started}
  web:
    <<: *part
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
  scheduler:
    <<: *part
    command: [scheduler]
  worker:
    <<: *part
    command: [worker, checks, deliveries, housekeeping, imports, sync]
    ulimits: {nofile: 65536}
  browser:
    <<: *part
    command: [worker, browser]
    # Docker's defaults refuse the sandbox's namespaces and mounts: see docs/operator/operations.md.
    security_opt:
      - seccomp=unconfined
      - apparmor=unconfined
      - systempaths=unconfined
      - no-new-privileges=true
    cap_drop: [ALL]
  postgres:
    image: postgres:17
    command: [postgres, -c, max_connections=200, -c, log_min_error_statement=panic, -c, log_error_verbosity=terse]
    environment:
      POSTGRES_USER: lojaviva
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    shm_size: 256mb
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, lojaviva]
      interval: 2s
      retries: 60
  redis:
    image: redis:7
    command: [redis-server, --save, ""]
    restart: unless-stopped

volumes:
  data:
  postgres:
