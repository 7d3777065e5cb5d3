"""Ready pipelines, and the example trainers they run."""
