"""The plain models in the loop that most papers use, in a careful one, and torchmil's models in its Trainer.

Each takes a folder with labels.csv and a .pt file per slide, and returns what trains, validates and tests one run.
"""

import copy

import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import plain

PEER_MODELS = ["abmil", "clam-sb", "dsmil", "transmil"]


class Files(Dataset):
    def __init__(self, folder, part):
        rows = pd.read_csv(folder / "labels.csv").query("split == @part")
        self.paths = [folder / "features" / f"{slide}.pt" for slide in rows["slide_id"]]
        self.labels = torch.tensor(rows["label"].to_numpy())

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return torch.load(self.paths[index]), torch.eye(2)[self.labels[index]]


def data_loaders(folder, device, **settings):
    workers = min(4, torch.get_num_threads())
    return [
        DataLoader(
            Files(folder, part),
            shuffle=part == "train",
            num_workers=workers,
            pin_memory=device.type == "cuda",
            **settings,
        )
        for part in ("train", "val", "test")
    ]


def fit(model, optimizer, epochs, train, val, test, device, *, read_losses):
    def losses(bags):
        for bag, target in bags():
            yield model(bag, plain.Supervision(target, multilabel=False)).loss

    @torch.no_grad()
    def score(bags):
        model.eval()
        return float(sum(loss.item() if read_losses else loss for loss in losses(bags)))

    best = float("inf"), None
    for _ in range(epochs):
        model.train()
        for loss in losses(train):
            optimizer.zero_grad()
            with torch.autocast(device.type, enabled=False):
                loss.backward()
                optimizer.step()
            if read_losses:
                loss.item()
        if (loss := score(val)) < best[0]:
            best = loss, copy.deepcopy(model.state_dict())
    model.load_state_dict(best[1])
    return score(test)


def usual(name, folder, dim, device):
    """Float32, default AdamW, and one file per step from a DataLoader with workers and pinned memory."""
    loaders = data_loaders(folder, device, batch_size=None)
    parts = [lambda each=each: ((bag.to(device), target.to(device)) for bag, target in each) for each in loaders]

    def run(epochs):
        model = plain.MODELS[name](dim, 2).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4, weight_decay=1e-5)
        return fit(model, optimizer, epochs, *parts, device, read_losses=True)

    return run


def careful(name, folder, dim, device):
    """Bags already on the device, bf16 autocast and fused AdamW."""
    resident = [
        [(bag.to(device), target.to(device)) for bag, target in Files(folder, part)]
        for part in ("train", "val", "test")
    ]
    parts = [lambda each=each: (each[index] for index in torch.randperm(len(each)).tolist()) for each in resident]

    def run(epochs):
        model = plain.MODELS[name](dim, 2).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4, weight_decay=1e-5, fused=True)
        # Its cache of cast weights would outlive the optimiser's steps.
        with torch.autocast(device.type, torch.bfloat16, cache_enabled=False):
            return fit(model, optimizer, epochs, *parts, device, read_losses=False)

    return run


def peer(name, folder, dim, device):
    """torchmil, at milbench's default sizes."""
    from tensordict import TensorDict
    from torchmil import models
    from torchmil.utils import Trainer

    def collate(bags):
        ((bag, target),) = bags
        return TensorDict({"X": bag[None], "Y": target[1:]})

    def build():
        tokens = nn.Sequential(nn.Linear(dim, 512), nn.ReLU(), nn.Dropout(0.25))
        return {
            "abmil": lambda: models.ABMIL((dim,), 256, gated=True, feat_ext=tokens),
            "clam-sb": lambda: models.CLAM_SB((dim,), 256, k_sample=8, gated=True, feat_ext=tokens),
            "dsmil": lambda: models.DSMIL((dim,), 128, nonlinear_q=True),
            "transmil": lambda: models.TransMIL((dim,), 512, n_heads=8, n_landmarks=256, dropout=0.1),
        }[name]()

    train, val, test = data_loaders(folder, device, batch_size=1, collate_fn=collate)

    def run(epochs):
        model = build().to(device)
        if name == "clam-sb":
            # Both of its own instance losses raise shape errors on real data. This one is milbench's default.
            del model.inst_loss_fn
            model.inst_loss_fn = lambda logits, labels: nn.functional.cross_entropy(logits, labels.flatten().long())
        optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4, weight_decay=1e-5)
        trainer = Trainer(model, optimizer, device=str(device), disable_pbar=True, verbose=False)
        trainer.train(epochs, train, val)
        model = trainer.get_best_model().eval()
        with torch.no_grad():
            return sum(model(batch["X"].to(device)).item() for batch in test)

    return run


LOOPS = {"usual": usual, "careful": careful, "torchmil": peer}
