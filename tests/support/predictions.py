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
        self.rng, self.patients, self.seed_noise = rng, patients, seed_noise
        self.owner = np.repeat(np.arange(patients), 1 + rng.poisson(0.69, patients))
        self.targets = (rng.random(patients) < prevalence)[self.owner].astype(float)
        self.separation = ndtri(auroc) * (2 + seed_noise**2) ** 0.5
        self.log_odds = np.log(prevalence / (1 - prevalence))
        self.difficulty = self.noise()

    def noise(self, *shape):
        shared = self.rng.normal(size=(*shape, self.patients))[..., self.owner]
        return 0.6**0.5 * shared + 0.4**0.5 * self.rng.normal(size=shared.shape)

    def probabilities(self, seeds, advantage=0.0):
        """One aggregator's predictions, [seeds, slides], about calibrated."""
        separation = self.separation + advantage + self.seed_noise * self.rng.normal(size=(seeds, 1))
        scores = separation * self.targets + 0.5**0.5 * self.difficulty + 0.5 * self.noise() + 0.5 * self.noise(seeds)
        return expit(self.separation * (scores - self.separation / 2) + self.log_odds)

    def table(self, aggregator, seeds, advantage=0.0, label="tumor", **columns):
        slides = pd.DataFrame(
            {
                "slide_id": [f"s{slide}" for slide in range(len(self.owner))],
                "patient_id": [f"p{patient}" for patient in self.owner],
                "target": self.targets,
            }
        )
        return pd.concat(
            [
                slides.assign(aggregator=aggregator, label=label, seed=seed, probability=probability, **columns)
                for seed, probability in enumerate(self.probabilities(seeds, advantage))
            ],
            ignore_index=True,
        )


def predictions(patients=100, seeds=3, advantages=(("a", 0.0), ("b", 0.0)), seed=0):
    study = Simulation(np.random.default_rng(seed), patients)
    return pd.concat([study.table(name, seeds, advantage) for name, advantage in advantages], ignore_index=True)
