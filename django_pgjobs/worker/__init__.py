"""`runworker`: a supervisor, the children that run jobs, and a keeper that heartbeats and keeps house."""
