# Solace, PostgreSQL, two replicas of examples/image and an entrypoint, on one machine. Its passwords are no secret,
# and its connections are in clear, so its ports are on loopback only.
#
#   export FABRIC_KEY=$(openssl rand -base64 32)    # keep it for as long as the volumes
#   docker compose up --build --wait
#   docker compose exec worker fabric submit Document '{"text": "one two"}'
#   docker compose exec entrypoint fabric token create me --scope submit    # for 127.0.0.1:8000, and MQTT on 1883
name: fabric

x-settings: &settings
  FABRIC_NAMESPACE: local
  FABRIC_BROKER__URL: tcp://solace:55555/default
  FABRIC_STORE__URL: postgresql://fabric:fabric@postgres:5432/fabric

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  solace:
    image: solace/solace-pubsub-standard:10.26.0
    shm_size: 1g
    ulimits:
      nofile: {soft: 2448, hard: 1048576}
    environment:
      username_admin_globalaccesslevel: admin
      username_admin_password: admin
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:55554:55555"] # macOS keeps 55555 for itself.
    volumes: ["solace:/var/lib/solace"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:5550/health-check/guaranteed-active"]
      interval: 5s
      retries: 48

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: fabric
      POSTGRES_PASSWORD: fabric
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that the image first runs to set itself up has only a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, fabric]
      interval: 2s
      retries: 30

  provision:
    <<: *confined
    build: .
    command: [provision, --entrypoint, default]
    environment:
      <<: *settings
      FABRIC_ADMIN__URL: http://admin:admin@solace:8080
      SOLACE_WORKER_PASSWORD: worker
      SOLACE_CLIENT_PASSWORD: client
      SOLACE_ENTRYPOINT_PASSWORD: entrypoint
    depends_on:
      solace: {condition: service_healthy}

  worker:
    <<: *confined
    build:
      context: examples/image
      additional_contexts: {fabric: "service:provision"}
    command: [run, app.py, --name, words, --monitor, "9464", --wait]
    environment:
      <<: *settings
      FABRIC_BROKER__USERNAME: local.worker
      FABRIC_BROKER__PASSWORD: worker
      FABRIC_KEY: &key ${FABRIC_KEY:?set the key that the volumes were made with, or for new ones make it with openssl rand -base64 32}
    # The replicas share the directory's log here, in place of a bucket.
    volumes: ["state:/var/lib/fabric"]
    deploy: {replicas: 2}
    restart: unless-stopped
    stop_grace_period: 30s
    healthcheck: &ready
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9464/readyz')"]
      interval: 5s
      start_period: 60s
    depends_on: &servers
      provision: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}

  entrypoint:
    <<: *confined
    build: .
    command: [serve, --http, "0.0.0.0:8000", --mqtt, "0.0.0.0:1883", --monitor, "9464", --wait]
    environment:
      <<: *settings
      FABRIC_BROKER__USERNAME: local.entrypoint
      FABRIC_BROKER__PASSWORD: entrypoint
      FABRIC_ENTRYPOINT__AUTH: required
      FABRIC_KEY: *key
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:1883:1883"]
    # It needs the workers' blobs, and so the key that it makes here is not hidden from them.
    volumes: ["state:/var/lib/fabric"]
    restart: unless-stopped
    stop_grace_period: 30s
    healthcheck: *ready
    depends_on: *servers

volumes:
  solace:
  postgres:
  state:
