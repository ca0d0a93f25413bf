"""What users declare and call.

To follow a job: `definition.py`, `enqueue.py`, `../store/sql/claim.sql`, `../worker/dispatcher.py`,
`attempt.py`, `../store/sql/outcomes.sql`.
"""
