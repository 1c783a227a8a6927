apiVersion: v2
name: a2a-gateway
description: One door for A2A callers and agents of any version, with central authentication and limits
type: application
version: 0.2.1
appVersion: 0.2.1
kubeVersion: ">=1.29.0-0"
