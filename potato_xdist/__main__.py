"""This module lets `python -m potato_xdist` run the `potato-xdist` command."""

import sys

from potato_xdist.cli import main

sys.exit(main())
