"""Convert the Cardiac Atlas 2011 challenge: python Dataset502_CardiacAtlas.py SOURCE [OPTIONS]"""

import sys

from nnunet_ext.cli.main import main

if __name__ == "__main__":
    sys.argv[1:1] = ["convert", "cardiac-atlas", "-d", "502"]
    main()
