"""The published rule, whose entries keep a count of every value current row by row."""
