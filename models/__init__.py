"""Bundled models. Each module has `build(data) -> pm.Model`, and runs as a script.

`DATA` is its example file, and `COLUMNS` gives that file's header for each column that it reads.
`SETTINGS` gives the arguments of `build` that are true of that file alone.
"""
