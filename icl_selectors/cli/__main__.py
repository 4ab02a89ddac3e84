import sys

from icl_selectors.cli import main

sys.exit(main())
