"""Ready pipelines, and the example trainers they run."""

NAMES = ("mpi", "tfjob", "pytorch", "sweep")
DEFAULT_PARALLELISM = 4
