"""Drawing a report: terminal, comment, page, tables and figures. Private."""
