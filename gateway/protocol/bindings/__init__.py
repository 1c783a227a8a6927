"""The envelopes of A2A: JSON-RPC and REST. Only these modules know methods on the wire, paths and error bodies."""
