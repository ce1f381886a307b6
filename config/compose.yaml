# A node on PostgreSQL, in parts that can be scaled. docs/scaling.md says more.
#
#   export POSTGRES_PASSWORD=...                 # letters and digits, since it goes into a URL
#   export NODE_TOML=/path/to/retinode.toml      # start from hospital.toml
#   export BUNDLE_FOLDER=/path/to/bundle
#   export CONSOLE_URL=https://retinode.hospital.example  # your TLS proxy, in front of 127.0.0.1:8142
#   docker compose -f config/compose.yaml up --detach --scale worker=4
#
# The file and the bundle must be readable by user 10001. For a GPU, build the target gpu and give workers one.

name: retinode

x-environment: &environment
  RETINODE_DATABASE_URL: postgresql://retinode:${POSTGRES_PASSWORD:?}@database/retinode
  RETINODE_DATA_DIR: /var/lib/retinode
  RETINODE_BUNDLE: /opt/bundle

x-part: &part
  build: { context: .., target: cpu }
  environment: *environment
  volumes:
    - data:/var/lib/retinode
    - ${NODE_TOML:?}:/etc/retinode/retinode.toml:ro
    - ${BUNDLE_FOLDER:?}:/opt/bundle:ro
  depends_on:
    database: { condition: service_healthy }
  init: true
  restart: unless-stopped
  stop_grace_period: 60s

services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: retinode
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    command: [postgres, -c, max_connections=300]
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, retinode]
      interval: 5s
    restart: unless-stopped

  listener:
    <<: *part
    command: [serve, --role, listener]
    environment:
      <<: *environment
      RETINODE_LISTENER__HOST: 0.0.0.0  # so the file must list allowed_callers
    ports: ["11112:11112"]

  worker:
    <<: *part
    command: [serve, --role, worker]
    deploy: { replicas: 2 }

  console:
    <<: *part
    command: [serve, --role, console]
    environment:
      <<: *environment
      RETINODE_CONSOLE__HOST: 0.0.0.0
      RETINODE_CONSOLE__TLS_PROXY: ${CONSOLE_URL:?}
    ports: ["127.0.0.1:8142:8142"]

volumes:
  data:
  database:
