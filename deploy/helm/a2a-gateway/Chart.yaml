apiVersion: v2
name: a2a-gateway
description: One door for A2A callers and agents of any version, with central authentication and limits
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.29.0-0"
