"""`where=`: some of a source's rows, and what need not be read for them."""
