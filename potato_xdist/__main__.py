import sys

from potato_xdist.cli import main

sys.exit(main())
