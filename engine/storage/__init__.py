"""The file format of summaries and models."""
