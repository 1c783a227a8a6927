# Edits take effect without a restart.
listen: 0.0.0.0:8080
admin: {listen: "0.0.0.0:9090"}
redis: {url: "redis://redis:6379/0"}
store_key: {file: /etc/a2a-gateway-store-key/key}
auth:
  api_keys:
    - {name: first-caller, sha256: "${KEY_SHA256}", scopes: [agent.ask]}
agents:
  agent:
    url: ${AGENT_URL}
    scopes: [agent.ask]
    rate_limit: {per_minute: 600}
