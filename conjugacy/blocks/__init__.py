"""Groups of variables that are integrated out, and drawn exactly, given the remainder."""
