"""Delta and Iceberg tables. Their libraries say which files and rows a version has."""
