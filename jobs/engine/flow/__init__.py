"""Which step runs next, within a run and among the runs of a job."""
