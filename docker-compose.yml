# Postgres, the service, and a worker that trains. There are no default secrets, so first:
#
#   (umask 077; printf '%s=%s\n' POSTGRES_PASSWORD "$(openssl rand -hex 24)" \
#     BAYESGATE_ADMIN_KEY "$(openssl rand -hex 24)" > .env)
#   docker compose up --build
#
# Any other BAYESGATE_ setting in .env reaches the containers too.
#
# Several replicas and workers can run. A replica takes one port:
#
#   API_REPLICAS=3 API_PORTS=8000-8002 WORKER_REPLICAS=2 docker compose up

x-bayesgate: &bayesgate
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 40s
  env_file:
    - path: .env
      required: false
  environment:
    BAYESGATE_DATA_DIR: /data
    BAYESGATE_DATABASE_URL: ${BAYESGATE_DATABASE_URL:-postgresql://bayesgate@postgres/bayesgate}
    BAYESGATE_ADMIN_KEY: ${BAYESGATE_ADMIN_KEY:?set it in .env, to 16 characters or more}
    # Apart from the URL, where some characters would need escaping.
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it in .env}
  depends_on:
    postgres:
      condition: service_healthy

services:
  api:
    <<: *bayesgate
    command: [serve, --host, 0.0.0.0, --no-worker]
    # The journal of held posts that Postgres has yet to store. Any replica can load it.
    volumes:
      - data:/data
    ports:
      - 127.0.0.1:${API_PORTS:-8000}:8000
    deploy:
      replicas: ${API_REPLICAS:-1}

  worker:
    <<: *bayesgate
    command: [worker]
    healthcheck:
      disable: true # The image's check asks over HTTP, which a worker does not serve.
    deploy:
      replicas: ${WORKER_REPLICAS:-1}

  postgres:
    image: postgres:17
    # A replica takes up to 50 under load, and a worker a few: this is enough for seven replicas.
    command: [postgres, -c, "max_connections=${POSTGRES_CONNECTIONS:-400}"]
    restart: unless-stopped
    environment:
      POSTGRES_USER: bayesgate
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that sets up a new volume already answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, bayesgate]
      interval: 2s
      retries: 30

volumes:
  data:
  postgres:
