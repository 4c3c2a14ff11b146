import sys

from quantal_cli import main

sys.exit(main())
