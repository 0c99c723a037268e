# Set DATABASE_PASSWORD and BROKER_PASSWORD, of letters and digits, in the environment or in .env beside this file.
# Then: docker compose up --detach --scale worker=2. The link that makes the first admin is in the web service's log.
name: flowglass

x-flowglass: &flowglass
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment:
    FLOWGLASS_DATABASE_URL: postgresql://flowglass:${DATABASE_PASSWORD:?}@database/flowglass
    FLOWGLASS_BROKER_URL: redis://:${BROKER_PASSWORD:?}@broker/0
    FLOWGLASS_FILES: /files
    FLOWGLASS_HOSTS: ${FLOWGLASS_HOSTS:-localhost,web}
    FLOWGLASS_HTTPS: ${FLOWGLASS_HTTPS:-false}
    FLOWGLASS_LOG_FORMAT: json
    FLOWGLASS_WEB_PROCESSES: "2"
  volumes: ["files:/files"]
  depends_on:
    database: {condition: service_healthy}
    broker: {condition: service_started}
  init: true
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 45s

services:
  web:
    <<: *flowglass
    command: [serve, --no-worker, --host, 0.0.0.0]
    ports: ["127.0.0.1:8050:8050"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8050/readyz')"]
      start_period: 30s
  worker:
    <<: *flowglass
    command: [worker]
  database:
    image: postgres:15
    environment:
      POSTGRES_USER: flowglass
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, flowglass]
      interval: 5s
    restart: unless-stopped
  broker:
    image: redis:7
    command: [redis-server, /etc/redis.conf]
    configs: [{source: redis, target: /etc/redis.conf}]
    restart: unless-stopped

configs:
  redis:
    content: |
      save ""
      requirepass ${BROKER_PASSWORD:?}

volumes:
  database:
  files:
