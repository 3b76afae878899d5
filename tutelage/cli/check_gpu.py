def check_gpu() -> None:
    raise NotImplementedError
