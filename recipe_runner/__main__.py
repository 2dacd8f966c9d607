import sys

from recipe_runner.cli.main import main

sys.exit(main())
