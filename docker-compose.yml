# Temporal and batonpass on PostgreSQL, with Chroma, workers and the console.
# Put POSTGRES_PASSWORD (letters and digits), BATONPASS_SECRET and the model's settings in .env.
name: batonpass

x-application: &application
  build: .
  env_file: [.env]
  environment:
    TEMPORAL_ADDRESS: temporal:7233
    BATONPASS_DATABASE_URL: postgresql://batonpass:${POSTGRES_PASSWORD:?set it in .env}@postgres/batonpass
    BATONPASS_SECRET: ${BATONPASS_SECRET:?set it in .env}
    BATONPASS_CHROMA_URL: http://chroma:8000
    BATONPASS_TEMPORAL_UI_URL: http://127.0.0.1:8233
    BATONPASS_METRICS_HOST: 0.0.0.0
    BATONPASS_METRICS_PORT: "9464"
  volumes:
    - home:/data
    - cache:/home/batonpass/.cache
  depends_on:
    namespace: {condition: service_completed_successfully}
    chroma: {condition: service_healthy}
  restart: unless-stopped

services:
  postgres:
    image: postgres:18.1
    # Temporal's four services may hold 120 connections, and each worker or console 10. The default is 100.
    command: [postgres, -c, max_connections=250]
    environment:
      POSTGRES_USER: batonpass
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=batonpass]
      interval: 5s
      retries: 20
    restart: unless-stopped

  # Makes or updates Temporal's two databases.
  schema:
    image: temporalio/admin-tools:1.31.0
    environment:
      SQL_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    entrypoint: [sh, -ec]
    command:
      - |
        for part in temporal:temporal temporal_visibility:visibility; do
          tool="temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u batonpass --db $${part%:*}"
          $$tool create
          $$tool setup-schema -v 0.0
          $$tool update-schema -d /etc/temporal/schema/postgresql/v12/$${part#*:}/versioned
        done
    depends_on:
      postgres: {condition: service_healthy}

  temporal:
    image: temporalio/server:1.31.0
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: batonpass
      POSTGRES_PWD: ${POSTGRES_PASSWORD:?set it in .env}
      # A cluster must keep the number with which it first started.
      NUM_HISTORY_SHARDS: "512"
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/tuning.yaml
    configs:
      - {source: tuning, target: /etc/temporal/tuning.yaml}
    ports: [127.0.0.1:7233:7233]
    healthcheck:
      test: [CMD, nc, -z, localhost, "7233"]
      interval: 5s
      retries: 40
    depends_on:
      schema: {condition: service_completed_successfully}
    restart: unless-stopped

  namespace:
    image: temporalio/admin-tools:1.31.0
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    entrypoint: [sh, -c]
    command: ["temporal operator namespace describe -n default || temporal operator namespace create -n default"]
    depends_on:
      temporal: {condition: service_healthy}
    restart: on-failure

  ui:
    image: temporalio/ui:2.49.1
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NOTIFY_ON_NEW_VERSION: "false"
    ports: [127.0.0.1:8233:8080]
    depends_on:
      temporal: {condition: service_healthy}
    restart: unless-stopped

  # No port is published: Chroma has no authentication.
  chroma:
    image: chromadb/chroma:1.5.9
    environment:
      ANONYMIZED_TELEMETRY: "False"
    volumes: [chroma:/data]
    healthcheck:
      test: [CMD, bash, -c, "echo > /dev/tcp/127.0.0.1/8000"]
      interval: 5s
      retries: 20
    restart: unless-stopped

  worker:
    <<: *application
    deploy: {replicas: 2}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9464/readyz')"]
      interval: 15s
      start_period: 60s
    stop_grace_period: 40s

  console:
    <<: *application
    command: [batonpass, console, --host, 0.0.0.0]
    ports: [127.0.0.1:8234:8234]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8234/login')"]
      interval: 15s
      start_period: 30s

configs:
  tuning:
    content: |
      history.transferProcessorMaxPollRPS: [{value: 1000}]
      system.enableActivityEagerExecution: [{value: true}]
      matching.enableFairness: [{value: true}]
      matching.numTaskqueueWritePartitions: [{value: 1}]

volumes:
  postgres:
  chroma:
  home:
  cache:
