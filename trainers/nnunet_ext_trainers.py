"""Lets nnU-Net find the trainers of nnunet_ext. Does nothing once that package is gone."""


def __getattr__(name: str) -> type:
    try:
        from nnunet_ext.plugin.registry import lookup
    except ImportError:
        raise AttributeError(name) from None
    return lookup("trainer", name)
