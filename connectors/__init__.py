"""Sources yield Arrow batches; sinks take labels."""
