"""The earlier name of `stored_simulations`, until its last users have moved."""

from crimecheck.core.stored_simulations import StoredSimulations

StoredRuns = StoredSimulations
