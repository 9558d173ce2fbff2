"""Convert the Sunnybrook data: python Dataset501_Sunnybrook.py SOURCE [OPTIONS]"""

import sys

from nnunet_ext.cli.main import main

if __name__ == "__main__":
    sys.argv[1:1] = ["convert", "sunnybrook", "-d", "501"]
    main()
