"""The thread count that every pool follows."""


def usable_cores() -> int:
    """Physical cores that this process may use, within its affinity and its container's quota."""
    from joblib import cpu_count

    return int(cpu_count(only_physical_cores=True))
