"""Every SQL statement. State changes are functions in `sql/`; the modules here call them."""
