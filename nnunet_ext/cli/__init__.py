"""The nnunet-ext command."""
