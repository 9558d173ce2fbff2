"""Convert free-running subjects: python Dataset505_FreeRunning.py SOURCE [OPTIONS]"""

import sys

from nnunet_ext.cli.main import main

if __name__ == "__main__":
    sys.argv[1:1] = ["convert", "free-running", "-d", "505"]
    main()
