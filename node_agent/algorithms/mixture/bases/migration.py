"""The mixture algorithms' states in format 1, as today's. A search that was under way begins again."""

from node_agent.arrays import NO_VALUES, Floats, Plain


def renamed(saved: Plain) -> Plain:
    """A mesh's state, or a ring's memory."""
    return {"columns" if name == "census" else name: value for name, value in saved.items()}


def initialiser(saved: Plain) -> Plain:
    return renamed(saved.get("found", {}))


def local_leader(saved: Plain) -> Floats | None:
    """The statistics of the mixture that `local-em` was refining."""
    climbs = saved["search"]["climbs"] if saved["search"] else []
    return climbs[0]["asked"] if climbs else None


def tree_fit(saved: Plain) -> Plain:
    if saved["searched_rows"] <= 0:
        return {}
    weights = NO_VALUES if saved["weights"] is None else saved["weights"]
    return {"columns": saved["census"], "estimate": saved["estimate"], "weights": weights, "chosen": True}
