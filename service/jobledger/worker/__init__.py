"""Executes attempts in child processes, under leases."""
