"""CSV files and workbooks, and the rules by which text is read as numbers and dates."""
