"""The package's logger."""

import logging

log = logging.getLogger("conjugacy")
if not logging.root.handlers:  # as PyMC does, so that scripts see one line with no set-up
    log.setLevel(log.level or logging.INFO)
    log.addHandler(logging.StreamHandler())
