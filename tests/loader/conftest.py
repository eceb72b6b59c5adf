from loader_cases import case, clean, film, rain  # noqa: F401
