"""Limits and records, embedded or in Redis, under one contract."""
