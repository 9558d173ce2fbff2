import subprocess
import sys

CYCLES = """
import gc, weakref
from nnunet_ext.hardware import YOUNG_OBJECTS, tune_cpu

tune_cpu()
tune_cpu()
import numpy
gc.collect()
assert len(gc.callbacks) == 1 and gc.get_freeze_count() > len(gc.get_objects())

class Ring:
    def __init__(self):
        self.next = self

first = weakref.ref(Ring())
for _ in range(2 * YOUNG_OBJECTS):
    Ring()
assert first() is None
"""


def test_a_tuned_process_spares_its_imports_and_still_frees_cycles():
    subprocess.run([sys.executable, "-c", CYCLES], check=True)
