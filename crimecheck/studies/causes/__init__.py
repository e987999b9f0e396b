"""Why a solver is wrong."""
