"""Sources yield Arrow batches; sinks take them."""

from tallytree.connectors.opening import ReadOptions, open_source
from tallytree.connectors.sinks.opening import open_sink
from tallytree.connectors.sinks.sink import Sink
from tallytree.connectors.source import Part, Piece, Request, Source

__all__ = ["Part", "Piece", "ReadOptions", "Request", "Sink", "Source", "open_sink", "open_source"]
