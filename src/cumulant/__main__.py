"""`python -m cumulant` is the command."""

import sys

from cumulant.cli import main

if __name__ == "__main__":
    sys.exit(main())
