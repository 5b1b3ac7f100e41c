"""`python -m conjugacy` is the `conjugacy` command."""

from conjugacy.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
