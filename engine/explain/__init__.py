"""Segments for people: descriptions, the report, and comparing two models."""
