"""A seeded, synthetic beating heart with exact labels and known motion."""

from nnunet_ext.workflows.phantom.heart import Heart
from nnunet_ext.workflows.phantom.scanner import Phantom

__all__ = ["Heart", "Phantom"]
