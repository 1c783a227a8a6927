# The gateway, its Redis and a Prometheus on one machine. Every port is published on loopback only.
name: a2a-gateway

services:
  gateway:
    build: ../..
    image: a2a-gateway:0.3.0
    command: [serve, --config, /etc/a2a-gateway/config.yaml]
    environment:
      AGENT_URL: ${AGENT_URL:?set it to your agent's URL, as a container sees it}
      KEY_SHA256: ${KEY_SHA256:?set it to the hash that a2a-gateway keygen prints}
    ports:
      - 127.0.0.1:8080:8080
      - 127.0.0.1:9090:9090
    volumes:
      - ./config:/etc/a2a-gateway:ro  # the folder: a mounted file misses an editor's save
      - store-key:/etc/a2a-gateway-store-key:ro
    extra_hosts:
      - host.docker.internal:host-gateway
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    stop_grace_period: 35s  # `shutdown.drain`, and ten seconds
    restart: unless-stopped
    depends_on:
      redis: {condition: service_healthy}
      store-key: {condition: service_completed_successfully}

  # Makes the gateway's `store_key` at the first start. It only needs a shell, so it borrows Redis's image.
  store-key:
    image: redis:7
    entrypoint: [sh, -c, "test -s key || head -c 32 /dev/urandom | base64 > key"]
    working_dir: /store-key
    volumes:
      - store-key:/store-key
    network_mode: none

  redis:
    image: redis:7
    # Ownership records must outlive a restart and never be evicted.
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.53.0
    ports:
      - 127.0.0.1:9091:9090
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    restart: unless-stopped

volumes:
  store-key:
  redis:
  prometheus:
