from torch import nn


class Backbone(nn.Sequential):
    def __init__(self, pretrained):
        first = nn.Conv2d(1, 8, 3, 2, 1)
        super().__init__(first, nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1))
