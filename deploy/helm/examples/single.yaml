# One replica behind an Ingress, with its records on a volume.
config:
  public_url: https://agents.example.com
  auth:
    issuers:
      - issuer: https://id.example.com/realms/main
        audience: a2a-gateway
  agents:
    revenue:
      url: http://revenue.agents:8000/
      scopes: [revenue.ask]

ingress:
  enabled: true
  className: nginx
  tlsSecretName: agents-example-com
