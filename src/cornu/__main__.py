"""`python -m cornu`, the same as the `cornu` command."""

import sys

from cornu.cli import main

sys.exit(main())
