"""Metrics, logs and traces, all fed from one record per call."""
