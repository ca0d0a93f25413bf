"""One file per job queue, each with an `Adapter` class."""
