# PostgreSQL, the API on http://127.0.0.1:8080, and two workers with the example jobs:
#
#   export JOBLEDGER_TOKEN=$(openssl rand -hex 24) POSTGRES_PASSWORD=$(openssl rand -hex 24)
#   docker compose --file examples/compose.yaml up --build --wait
#   docker compose --file examples/compose.yaml exec api jobledger run checksum_folder path=/app
#
# Keep POSTGRES_PASSWORD: the database takes it once, when its volume is new.
name: jobledger

x-jobledger: &jobledger
  build: ..
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
  # Above shutdown_grace_seconds, so that running jobs can finish.
  stop_grace_period: 60s
  volumes:
    - ./jobs.py:/app/jobs.py:ro
    - ./manifest.json:/app/manifest.json:ro
    # The example jobs keep a file in their working folder.
    - work:/data
  depends_on:
    postgres: {condition: service_healthy}

x-settings: &settings
  JOBLEDGER_STORE: postgresql://jobledger:${POSTGRES_PASSWORD:?set it, as the top of this file shows}@postgres/jobledger
  JOBLEDGER_JOBS: /app/jobs.py
  JOBLEDGER_MANIFEST: /app/manifest.json

services:
  api:
    <<: *jobledger
    command: [serve, --no-worker]
    ports: ["127.0.0.1:8080:8080"]
    environment:
      <<: *settings
      JOBLEDGER_TOKENS: '[{"name": "admin", "secret": "${JOBLEDGER_TOKEN}", "scopes": ["admin"]}]'
      # For the command line in this container.
      JOBLEDGER_TOKEN: ${JOBLEDGER_TOKEN:?set it, as the top of this file shows}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 5s
      start_period: 30s

  worker:
    <<: *jobledger
    command: [worker, --concurrency, "2"]
    environment: *settings
    deploy: {replicas: 2}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: jobledger
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, since the server that initialises a new volume listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, jobledger]
      interval: 2s
      start_period: 60s

volumes:
  postgres:
  work:
