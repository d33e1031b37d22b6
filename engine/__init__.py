"""Cluster tables far larger than memory."""
