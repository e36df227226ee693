"""Make a dataset from a raw log.

`raw` opens files as tables in DuckDB, and `readers` finds a log and a catalogue in them. Then
`impressions` makes a problem of each request, or `sampling` makes one for each user. The steps
hand their work on as tables in one database, and each step's docstring names those that it makes.
The `Workspace` that they all take holds that database, the user's settings and the summary.
"""
