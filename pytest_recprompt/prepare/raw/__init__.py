"""These modules open files, as people download or save them, as tables of text in DuckDB."""
