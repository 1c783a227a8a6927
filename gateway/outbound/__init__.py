"""HTTP requests that the gateway makes: to upstreams, identity providers and webhooks."""
