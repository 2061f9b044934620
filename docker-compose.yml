# Ports are published on 127.0.0.1 only: the passwords have defaults, and Docker's rules bypass the host's firewall.

x-settings: &settings
  ROWMILL_DATABASE_URL: postgresql://postgres:${POSTGRES_PASSWORD:-rowmill}@postgres:5432/app
  ROWMILL_REDIS_URL: redis://:${REDIS_PASSWORD:-rowmill}@redis:6379/0
  ROWMILL_CONFIG: /etc/rowmill/rowmill.toml

x-logging: &logging
  driver: local

x-rowmill: &rowmill
  build: {context: ., dockerfile: deploy/Dockerfile}
  environment: *settings
  volumes: ["${CONFIG_FOLDER:-./deploy/config}:/etc/rowmill:ro"]
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: *logging

x-role: &role
  <<: *rowmill
  restart: unless-stopped
  # Above shutdown_seconds + 10. A worker that is killed sooner loses answers that are paid for.
  stop_grace_period: 75s
  depends_on:
    migrate: {condition: service_completed_successfully}
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-probe: &probe
  interval: 15s
  timeout: 10s
  retries: 4
  start_period: 30s

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-rowmill}
      POSTGRES_DB: app
      GRAFANA_DATABASE_PASSWORD: ${GRAFANA_DATABASE_PASSWORD:-rowmill}
    ports: ["127.0.0.1:${POSTGRES_PORT:-54320}:5432"]
    volumes:
      - ./deploy/postgres:/docker-entrypoint-initdb.d:ro
      - postgres:/var/lib/postgresql/data
    shm_size: 256mb
    stop_grace_period: 60s
    logging: *logging
    healthcheck:
      <<: *probe
      # Over TCP, because the image's first, temporary server answers on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres, --dbname, app]
      interval: 5s

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --appendonly, "no", --requirepass, "${REDIS_PASSWORD:-rowmill}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-rowmill}
    logging: *logging
    healthcheck:
      <<: *probe
      test: [CMD, redis-cli, -e, ping]
      interval: 5s

  migrate:
    <<: *rowmill
    command: [rowmill, migrate]
    depends_on:
      postgres: {condition: service_healthy}

  beat:
    <<: *role
    command: [rowmill, beat]
    # Beat sends notifications. Add any other variable that an endpoint or the mail server names.
    environment:
      <<: *settings
      SLACK_WEBHOOK: ${SLACK_WEBHOOK:-}
    healthcheck:
      <<: *probe
      test: [CMD, rowmill, health, beat]

  worker:
    <<: *role
    # The default is a process for each core of the host, in every replica.
    command: [rowmill, worker, --processes, "1", --queues, default]
    deploy:
      replicas: ${WORKERS:-2}
    environment:
      <<: *settings
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
      AZURE_OPENAI_API_KEY: ${AZURE_OPENAI_API_KEY:-}
    healthcheck:
      <<: *probe
      test: [CMD, rowmill, health, worker]

  training:
    <<: *role
    command: [rowmill, worker, --processes, "1", --queues, training]
    environment:
      <<: *settings
      # The image's user has no home folder for the encoders that it downloads.
      HF_HOME: /tmp/huggingface
    healthcheck:
      <<: *probe
      test: [CMD, rowmill, health, worker]

  serve:
    <<: *role
    command: [rowmill, serve, --host, 0.0.0.0, --port, "8080", --metrics-port, "9464"]
    ports: ["127.0.0.1:${SERVE_PORT:-8080}:8080"]
    healthcheck:
      <<: *probe
      # The image has no curl, and urllib would go through a proxy that Docker names in the environment.
      test:
        - CMD
        - python
        - -c
        - |
          import http.client, sys
          connection = http.client.HTTPConnection("127.0.0.1", 8080)
          connection.request("GET", "/readyz")
          sys.exit(connection.getresponse().status != 200)

  prometheus:
    image: prom/prometheus:v2.53.0
    restart: unless-stopped
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    logging: *logging
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-rowmill}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/rowmill.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GRAFANA_DATABASE_PASSWORD: ${GRAFANA_DATABASE_PASSWORD:-rowmill}
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]
    logging: *logging
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  postgres:
  prometheus:
  grafana:
