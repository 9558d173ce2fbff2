"""The model that ships in the wheel."""

from pathlib import Path

BUNDLED_MODEL = Path(__file__).parent / "bundled_model"
