"""The default model, its criterion, and the search that chooses k and the segments."""
