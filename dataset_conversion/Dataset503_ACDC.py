"""Convert ACDC: python Dataset503_ACDC.py SOURCE [OPTIONS]"""

import sys

from nnunet_ext.cli.main import main

if __name__ == "__main__":
    sys.argv[1:1] = ["convert", "acdc", "-d", "503"]
    main()
