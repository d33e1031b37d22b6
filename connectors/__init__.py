"""Sources yield Arrow batches; sinks take them."""

from tallytree.connectors.opening import open_source
from tallytree.connectors.sinks import Sink, open_sink
from tallytree.connectors.source import Part, Piece, Request, Source

__all__ = ["Part", "Piece", "Request", "Sink", "Source", "open_sink", "open_source"]
