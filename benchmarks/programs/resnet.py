"""ResNet-18 inference: resnet.py STEPS BATCH"""

import sys

import torch
import torchvision

steps, batch = map(int, sys.argv[1:])
model = torchvision.models.resnet18().cuda().eval()
images = torch.randn(batch, 3, 224, 224, device="cuda")
with torch.inference_mode():
    for _ in range(steps):
        scores = model(images)
print(scores.argmax().item())
