"""An audit on Dask distributed: one coordinator holds the run folder, and tasks plan, send and judge."""
