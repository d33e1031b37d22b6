"""Where labels go. An output appears whole or not at all."""
