"""`python -m kernel.run PROGRAM` is `plumb run PROGRAM`."""

import sys

if __name__ == "__main__":
    from frontend.cli import main

    main(["run", *sys.argv[1:]])
