"""Public and private collections turned into nnU-Net raw datasets."""
