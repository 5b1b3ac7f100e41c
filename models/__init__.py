"""Bundled models. Each module has `build(data) -> pm.Model`."""
