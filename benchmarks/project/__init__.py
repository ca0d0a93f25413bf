"""The Django project, and its one app, in which every system is measured."""
