"""The default recipe's network, size and batch, trained as a PyTorch tutorial would.

    python benchmarks/plain_loop.py FOLDER_WITH_TRAIN_AND_VAL EPOCHS

On a GPU it uses mixed precision.
"""

import sys
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from pneumokit.parallel import usable_cores
from pneumokit.training.recipe_files import load_recipe

if __name__ == "__main__":
    recipe, device = load_recipe("default"), "cuda" if torch.cuda.is_available() else "cpu"
    first = [transforms.Resize((recipe.image_size,) * 2), transforms.Grayscale()]
    altered = [
        transforms.RandomAffine(12, (0.06, 0.06), (0.9, 1.3)),
        transforms.RandomHorizontalFlip(),
    ]
    last = [transforms.ToTensor(), transforms.Normalize([0.5], [0.25])]
    training, validation = (
        DataLoader(
            datasets.ImageFolder(Path(sys.argv[1]) / split, transforms.Compose(first + own + last)),
            recipe.batch_size,
            shuffle=bool(own),
            num_workers=usable_cores(),
            persistent_workers=True,
        )
        for split, own in (("train", altered), ("val", []))
    )
    network = timm.create_model(recipe.backbone, True, in_chans=1, num_classes=2).to(device)
    optimiser = torch.optim.AdamW(network.parameters(), recipe.learning_rate)
    mixed = torch.autocast(device, torch.bfloat16, enabled=device == "cuda")
    for _ in range(int(sys.argv[2])):
        network.train()
        for films, truth in training:
            with mixed:
                loss = torch.nn.functional.cross_entropy(
                    network(films.to(device)), truth.to(device)
                )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        network.eval()
        with torch.no_grad(), mixed:
            print(
                sum(int((network(f.to(device)).argmax(1).cpu() == t).sum()) for f, t in validation)
            )
