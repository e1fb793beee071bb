"""Reads the times of containers from the Kubernetes API."""
