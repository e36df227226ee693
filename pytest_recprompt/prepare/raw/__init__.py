"""Files as they are downloaded or saved, opened as tables of text in DuckDB."""
