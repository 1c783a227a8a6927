"""Reaching upstreams: the HTTP client, discovery by card, and replicas."""
