# The same services as `batonpass up`, in containers. Put the model's settings and key in .env.
name: batonpass

services:
  temporal:
    image: temporalio/temporal:1.7.0
    command:
      - server
      - start-dev
      - --ip=0.0.0.0
      - --headless
      - --db-filename=/home/temporal/temporal.db
      - --sqlite-pragma=journal_mode=WAL
      - --dynamic-config-value=history.transferProcessorMaxPollRPS=1000
      - --dynamic-config-value=system.enableActivityEagerExecution=true
    ports:
      - 127.0.0.1:7233:7233
    volumes:
      - temporal:/home/temporal
    healthcheck:
      test: [CMD, temporal, operator, cluster, health]
      interval: 5s
      retries: 20
    restart: unless-stopped

  ui:
    image: temporalio/ui:2.49.1
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NOTIFY_ON_NEW_VERSION: "false"
    ports:
      - 127.0.0.1:8233:8080
    depends_on:
      temporal:
        condition: service_healthy
    restart: unless-stopped

  # No port is published: Chroma has no authentication.
  chroma:
    image: chromadb/chroma:1.5.9
    environment:
      ANONYMIZED_TELEMETRY: "False"
    volumes:
      - chroma:/data
    restart: unless-stopped

  worker:
    build: .
    env_file:
      - path: .env
        required: false
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      BATONPASS_CHROMA_URL: http://chroma:8000
      BATONPASS_HOME: /data
    volumes:
      - home:/data
      - cache:/home/batonpass/.cache
    depends_on:
      temporal:
        condition: service_healthy
      chroma:
        condition: service_started
    stop_grace_period: 20s
    restart: unless-stopped

volumes:
  temporal:
  chroma:
  home:
  cache:
