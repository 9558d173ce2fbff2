"""Keeps an editable nnU-Net clone importable. Run at start-up by nnunet_ext.pth.

Beside such a clone, the nnunetv2 folder that holds our four modules has no __init__.py, and Python
would take it for a namespace package before asking the clone's import finder.
"""

import os
import sys

if not os.path.exists(os.path.join(os.path.dirname(__file__), "nnunetv2", "__init__.py")):
    for finder in sys.meta_path:
        spec = finder.find_spec("nnunetv2", None) if hasattr(finder, "find_spec") else None
        if spec is not None and spec.origin is not None:
            clone = os.path.dirname(os.path.dirname(spec.origin))
            if clone not in sys.path:
                sys.path.append(clone)
            break
