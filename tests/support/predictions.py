"""Simulated studies with a known true AUROC."""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri


class Simulation:
    """1.69 slides per patient, which share their label and part of their score.

    A score's noise has unit variance: half is the case's difficulty, which all models share, a quarter is the
    aggregator's own view of it, and a quarter is the seed's. Each seed's separation varies by `seed_noise`.
    """

    def __init__(self, rng, patients, auroc=0.9, seed_noise=0.05, prevalence=0.35):
        self.rng, self.patients, self.seed_noise, self.prevalence = rng, patients, seed_noise, prevalence
        self.owner = np.repeat(np.arange(patients), 1 + rng.poisson(0.69, patients))
        self.separation = ndtri(auroc) * (2 + seed_noise**2) ** 0.5
        self.log_odds = np.log(prevalence / (1 - prevalence))
        self.new_label()

    def new_label(self):
        self.targets = (self.rng.random(self.patients) < self.prevalence)[self.owner].astype(float)
        self.difficulty = self.noise()

    def noise(self, *shape):
        shared = self.rng.normal(size=(*shape, self.patients))[..., self.owner]
        return 0.6**0.5 * shared + 0.4**0.5 * self.rng.normal(size=shared.shape)

    def separations(self, *shape):
        return self.separation + self.seed_noise * self.rng.normal(size=(*shape, 1))

    def probabilities(self, separations, view):
        """The predictions of runs that share an aggregator's `view`, [*runs, slides], about calibrated."""
        noise = 0.5**0.5 * self.difficulty + 0.5 * view + 0.5 * self.noise(*separations.shape[:-1])
        return expit(self.separation * (separations * self.targets + noise - self.separation / 2) + self.log_odds)

    def table(self, aggregator, seeds, advantage=0.0, label="tumor", prefix="", **columns):
        slides = pd.DataFrame(
            {
                "slide_id": [f"{prefix}s{slide}" for slide in range(len(self.owner))],
                "patient_id": [f"{prefix}p{patient}" for patient in self.owner],
                "target": self.targets,
            }
        )
        return pd.concat(
            [
                slides.assign(aggregator=aggregator, label=label, seed=seed, probability=probability, **columns)
                for seed, probability in enumerate(
                    self.probabilities(self.separations(seeds) + advantage, self.noise())
                )
            ],
            ignore_index=True,
        )


def predictions(patients=100, seeds=3, advantages=(("a", 0.0), ("b", 0.0)), seed=0):
    study = Simulation(np.random.default_rng(seed), patients)
    return pd.concat([study.table(name, seeds, advantage) for name, advantage in advantages], ignore_index=True)


def grid(
    aggregators, patients=100, seeds=3, labels=("IM", "HP"), backbones=("r18", "r50"), magnifications=("10x",), seed=0
):
    """Validation and test predictions of a whole grid. `aggregators` maps names to advantages; r50 has one too."""
    rng, frames = np.random.default_rng(seed), []
    for part in "val", "test":
        study = Simulation(rng, patients)
        for label in labels:
            study.new_label()
            frames += [
                study.table(name, seeds, advantage + 0.4 * (backbone == "r50"), label, prefix=f"{part}{seed}-")
                .assign(part=part, backbone=backbone, magnification=magnification)
                for magnification in magnifications
                for backbone in backbones
                for name, advantage in aggregators.items()
            ]  # fmt: skip
    return pd.concat(frames, ignore_index=True)
