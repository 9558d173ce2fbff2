"""Model folders as stock nnU-Net writes them, without training."""

import json

import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet


def stock_model(folder, patch, spacing, names, *, scheme="ZScoreNormalization", reoriented=None):
    """A plain U-net, wired by hand to sort voxels by their normalised brightness."""
    rank = len(patch)
    sizes = {
        "n_stages": 2,
        "features_per_stage": [2, 2],
        "kernel_sizes": [[3] * rank] * 2,
        "strides": [[1] * rank, [2] * rank],
    }
    sizes |= {"n_conv_per_stage": [1, 1], "n_conv_per_stage_decoder": [1], "conv_bias": True}
    network = PlainConvUNet(1, conv_op=getattr(torch.nn, f"Conv{rank}d"), num_classes=4, **sizes)
    for parameter in network.parameters():
        parameter.detach().zero_()
    network.encoder.stages[0][0].convs[0].conv.weight.detach()[0].fill_(3.0**-rank)
    network.decoder.stages[0].convs[0].conv.weight.detach()[0, 2].fill_(3.0**-rank)
    network.decoder.seg_layers[0].weight.detach()[:, 0] = torch.arange(4.0).view(4, *[1] * rank)
    network.decoder.seg_layers[0].bias.detach()[:] = torch.tensor([0, -0.2, -1.2, -3.0])
    resampling = {
        f"resampling_fn_{kind}{suffix}": value
        for kind, order in (("data", 3), ("seg", 1), ("probabilities", 1))
        for suffix, value in (
            ("", "resample_data_or_seg_to_shape"),
            (
                "_kwargs",
                {"is_seg": kind == "seg", "order": order, "order_z": 0, "force_separate_z": None},
            ),
        )
    }
    architecture = {
        "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
        "arch_kwargs": sizes | {"conv_op": f"torch.nn.modules.conv.Conv{rank}d"},
        "_kw_requires_import": ["conv_op"],
    }
    configuration = resampling | {
        "architecture": architecture,
        "patch_size": patch,
        "spacing": spacing,
        "preprocessor_name": "DefaultPreprocessor",
    }
    configuration |= {
        "normalization_schemes": [scheme],
        "use_mask_for_norm": [False],
    }
    plans = {
        "configurations": {"c": configuration},
        "image_reader_writer": "NibabelIO",
        "transpose_forward": [0, 2, 1],
        "transpose_backward": [0, 2, 1],
    }
    plans |= {
        "original_median_spacing_after_transp": [10, 2, 2],
        "foreground_intensity_properties_per_channel": {"0": {}},
    }
    (folder / "fold_0").mkdir(parents=True)
    (folder / "plans.json").write_text(json.dumps(plans))
    dataset = {"labels": dict(zip(names, range(4), strict=True)), "channel_names": {"0": "MR"}}
    dataset["nnunet_ext"] = {"reoriented": reoriented}
    (folder / "dataset.json").write_text(json.dumps(dataset))
    checkpoint = {
        "network_weights": network.state_dict(),
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": "c"},
    }
    torch.save(checkpoint, folder / "fold_0/checkpoint_final.pth")
    return folder
