"""The names of jobs and queues. They appear in log lines and on command lines, so they must be printable."""


def clean_name(value: object, what: str, longest: int) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string, not {value!r}.")
    name = str.strip(value)
    if not 0 < len(name) <= longest or not name.isprintable():
        raise ValueError(f"{what} must be 1 to {longest} printable characters, not {value!r:.120}.")
    return name


def clean_job_name(value: object, what: str = "A job's name") -> str:
    return clean_name(value, what, 200)


def clean_queue(value: object, what: str = "A queue's name") -> str:
    name = clean_name(value, what, 100)
    if "," in name:
        raise ValueError(f"{what} cannot contain a comma, which separates queues in --queues: {name!r}.")
    return name
