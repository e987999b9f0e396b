"""A reinforcement-learning model recovered from choices between two slot machines.

The fit assumes one learning rate. The simulated player learns more from a win than from a loss.
Try: crimecheck run examples/simulators/choices.py --set optimism=0.1
"""

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit

import crimecheck as cc

RATES, SHARPNESSES = np.linspace(0.01, 0.99, 50), np.linspace(0.1, 15, 75)


def schedule(trials):
    """Each machine's chance to pay. They change places every 25 trials."""
    first = np.where(np.arange(trials) // 25 % 2, 0.2, 0.8)
    return np.column_stack([first, 1 - first])


def believed_player(chances, rng, rate, sharpness):
    """The solver's model: a simulator too."""
    values, rows = np.full(2, 0.5), []
    for chance in chances:
        choice = int(rng.random() < expit(sharpness * (values[1] - values[0])))
        reward = int(rng.random() < chance[choice])
        values[choice] += rate * (reward - values[choice])
        rows.append((choice, reward))
    return pd.DataFrame(rows, columns=["choice", "reward"])


def fit(chances, session):
    """The posterior's mean and spread on a grid, under a flat prior."""
    values, advantages = np.full((2, RATES.size), 0.5), []
    for choice, reward in session[["choice", "reward"]].to_numpy():
        advantages.append(values[choice] - values[1 - choice])
        values[choice] += RATES * (reward - values[choice])
    log_likelihood = log_expit(np.multiply.outer(advantages, SHARPNESSES)).sum(axis=0)
    posterior = np.exp(log_likelihood - log_likelihood.max()).ravel()
    grid = np.reshape(np.meshgrid(RATES, SHARPNESSES, indexing="ij"), (2, -1))
    rate, sharpness = np.average(grid, axis=1, weights=posterior)
    cov = np.cov(grid, aweights=posterior, ddof=0)
    return cc.Estimate(value={"rate": rate, "sharpness": sharpness}, cov=cov)


@cc.register("choices/optimist", ranges={"optimism": (0.0, 0.3)}, replicates=200)
def optimist(optimism=0.2, trials=200):
    """The learning rate is higher by `optimism` after a win, and lower by as much after a loss."""

    def player(chances, rng, rate, sharpness):
        worth, choices, rewards = [0.5, 0.5], [], []
        for chance in chances:
            choices.append(int(sharpness * (worth[1] - worth[0]) > rng.logistic()))
            rewards.append(rng.binomial(1, chance[choices[-1]]))
            surprise = rewards[-1] - worth[choices[-1]]
            worth[choices[-1]] += (rate + optimism * np.sign(surprise)) * surprise
        return pd.DataFrame({"choice": choices, "reward": rewards})

    return cc.Scenario(
        truth={"rate": 0.4, "sharpness": 4.0},
        x=schedule(trials),
        generator=player,
        noise=None,
        solver=fit,
        model=believed_player,
    )
