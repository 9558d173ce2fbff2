"""Convert M&Ms: python Dataset504_MnMs.py SOURCE [OPTIONS]"""

import sys

from nnunet_ext.cli.main import main

if __name__ == "__main__":
    sys.argv[1:1] = ["convert", "mnms", "-d", "504"]
    main()
