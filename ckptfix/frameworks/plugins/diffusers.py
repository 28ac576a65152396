REPLACED: dict[str, object] = {}
