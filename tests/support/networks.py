"""Users' own networks, for `model.factory`."""

from torch import nn


def unet(classes):
    import segmentation_models_pytorch as smp

    return smp.Unet(
        "resnet18",
        encoder_depth=3,
        encoder_weights=None,
        decoder_channels=(16, 8, 8),
        classes=classes,
    )


def small(classes):
    return nn.Sequential(
        nn.Conv2d(3, 8, 4, stride=4), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, classes, 1)
    )


def one_class_short(classes):
    return small(classes - 1)
