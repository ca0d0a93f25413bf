"""The subcommands of `manage.py pgjobs`. Each is a function that takes a `Console` and the parsed options."""
